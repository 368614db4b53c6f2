"""A list of launches that the native runtime makes in one call. `runtime/card.c` says what each field means."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.plans import Address, address_of
from filbert.engines.cpu.step_table import ANSWER, FIRST_INPUT, Place
from filbert.engines.gpu import launcher as launching
from filbert.engines.gpu.card_forests import BATCH_SIZES
from filbert.engines.gpu.cuda import FAILURES, Card
from filbert.engines.gpu.launcher import NO_ROWS, Launch, Launcher, LaunchFor, Wanted, launchers_of
from filbert.engines.gpu.structs import BATCH, POINTER, Struct
from filbert.engines.gpu.tables import Tables
from filbert.engines.protocol import Array

FUNCTIONS = ("cuCtxGetCurrent", "cuCtxSetCurrent", "cuLaunchKernel", "cuMemcpyAsync", "cuStreamSynchronize")
"""None has a later version. Under these names stream 0 is the legacy default stream, as it is for CuPy."""
MOST_INPUTS = 32
MOST_VALUE_BYTES = 64 << 20
"""Of all that lies between a call's launches. Wide rows make shorter pieces."""
ANSWERED, DECLINED, DOUBTFUL = range(3)

_COUNTS = ("threads", "tile_rows", "parts", "groups_per_tile", "groups_per_launch", "shared_bytes", "group_scratch")
_LAUNCH = Struct(
    "Launch", {"function": POINTER, **dict.fromkeys(_COUNTS, "q"), "input_reads": "d", "batch": f"{BATCH.size}s"}
)


class DeclinedLaunchError(Exception):
    """CuPy's way is left to answer, or to word the error."""


class CardRuntime(NamedTuple):
    card: Card
    driver: tuple[int, ...]
    """The addresses of FUNCTIONS."""
    steps: Any = None
    """The kernel that takes steps, if it has passed its check."""

    def lone_launch(self, launch_for: LaunchFor, wanted: Wanted, rows: NDArray[Any], **options: int) -> "CardPlan":
        """For rows like these, and no Program."""
        given = Place(FIRST_INPUT, rows.dtype, rows.shape[1])
        out = Place(ANSWER, np.dtype(wanted.dtype), math.prod(wanted.row_shape))
        return CardPlan(self, [CardStage(launch_for, (out, given, Place()), wanted.form)], {0: given}, out, **options)


def find_runtime(card: Card) -> CardRuntime:
    """With the driver that CuPy has already loaded. The card must be current."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if driver.cuCtxGetCurrent(ctypes.byref(context)) or context.value != card.context:
        raise OSError("libcuda.so.1 is not the driver that CuPy uses")
    return CardRuntime(card, tuple(ctypes.cast(driver[name], ctypes.c_void_p).value or 0 for name in FUNCTIONS))


class CardStage(NamedTuple):
    launch_for: LaunchFor
    places: Sequence[Place] = (Place(),) * 3
    """A forest's answers, rows and base margins."""
    form: int = 0
    rule: Tables | None = None
    takes_sides: bool = False

    def words(self) -> list[int]:
        packed: dict[Launch, bytes] = {}
        launches = [self.launch_for(n_rows) for n_rows in BATCH_SIZES]
        table = b"".join(packed.get(each) or packed.setdefault(each, self._pack(each)) for each in launches)
        addresses = (address_of(np.frombuffer(each, np.uint8), np.uint8) for each in (launches[0].tables.packed, table))
        return [*addresses, *(word for place in self.places for word in place.words()), self.takes_sides]

    def _pack(self, launch: Launch) -> bytes:
        config, given = launch.config, ("rows", "base_margin", "out", "scratch", "tickets", "near_ties")
        batch = dict.fromkeys((*given, "n_rows", "first_group"), 0) | {"form": self.form, "layout": config.layout}
        reads_inputs = config.kernel == "steps" or any(place.space >= FIRST_INPUT for place in self.places)
        return _LAUNCH.pack(
            {
                "function": launch.kernel.kernel.ptr,
                **{name: getattr(config, name) for name in _COUNTS},
                "input_reads": config.row_reads if reads_inputs else 0,
                "batch": BATCH.pack(batch | {"rule": self.rule.packed if self.rule else b""}),
            }
        )


class CardPlan:
    """`inputs` are by their numbers. Batches of fewer than `fewest_host_rows` on the host are the CPU's to answer."""

    def __init__(
        self,
        native: CardRuntime,
        stages: Sequence[CardStage],
        inputs: Mapping[int, Place],
        answer: Place,
        value_row_bytes: int = 0,
        fewest_host_rows: int = 1,
        in_place_bytes: int = launching.IN_PLACE_BYTES,
    ) -> None:
        self.card, self._launchers, self._run = native.card, launchers_of(native.card), runtime().run_on_card
        self.dtype, self.width, self.fewest_host_rows = answer.dtype, answer.width, fewest_host_rows
        self._stages = stages
        """They keep the card's tables alive."""
        self._read_in_place = {place.space - FIRST_INPUT for stage in stages for place in stage.places}
        has_flags = any(stage.rule or not stage.places[0].space for stage in stages)
        self._row_bytes = sum(place.width * place.dtype.itemsize for place in (*inputs.values(), answer))
        self.most_rows = max(1, MOST_VALUE_BYTES // value_row_bytes) if value_row_bytes else 1 << 40
        self.most_rows = min(self.most_rows, launching.MOST_FLAGS) if has_flags else self.most_rows
        self.most_host_rows = min(self.most_rows, launching.SMALLEST_PIECE // self._row_bytes)
        """More are worth sharing among threads."""
        places = [inputs.get(number, Place()) for number in range(max(inputs) + 1)]
        strides = [[0, place.width * place.dtype.itemsize, place.dtype.itemsize] for place in places]
        tables = address_of([stage.words() for stage in stages], np.int64), address_of(strides, np.int64)
        sizes = value_row_bytes, answer.width * answer.dtype.itemsize, answer.dtype.itemsize, has_flags
        limits = self.most_rows, 2 * launching.LARGEST_PIECE, in_place_bytes
        words = [*native.driver, self.card.context, *tables, len(stages), len(places), *sizes, *limits]
        self.address: Address = address_of(words, np.int64)

    def run(self, inputs: Sequence[Array], n_threads: int = 1) -> tuple[Array, NDArray[Any]] | None:
        """The answer, which lies where the first input does, and the rows that it leaves in doubt; or None."""
        n_rows, is_on_host = len(inputs[0]), isinstance(inputs[0], np.ndarray)
        if n_rows < (self.fewest_host_rows if is_on_host else 1):
            return None
        step, n_workers = launching.cut_batch(n_rows, n_rows * self._row_bytes * is_on_host, self.most_rows, n_threads)
        try:
            with self.card.activate():
                out = (np.empty if is_on_host else self.card.empty)((n_rows, self.width), self.dtype)
                return out, self._launchers.share_out(self._run_piece, (out, *inputs), step, n_workers)
        except DeclinedLaunchError:
            return None
        except FAILURES as error:
            raise self.card.failure(error) from error

    def launch(self, launcher: Launcher, inputs: tuple[Any, ...], n_rows: int, out: Array) -> int:
        """Each input is a contiguous host array, or an address on the card. Gives the runtime's status."""
        if type(out) is np.ndarray:
            return self._run(self.address, launcher.address, launcher.lane.stream, inputs, n_rows, out)
        return self._run(self.address, launcher.address, self.card.current_stream().ptr, inputs, n_rows, out.data.ptr)

    def _run_piece(self, launcher: Launcher, out: Array, *inputs: Array) -> NDArray[Any]:
        status = self.launch(launcher, tuple(map(self._given, range(len(inputs)), inputs)), len(out), out)
        if status == DECLINED:
            raise DeclinedLaunchError
        return NO_ROWS if status == ANSWERED else launcher.pinned[1 : 1 + len(out)].nonzero()[0]

    def _given(self, number: int, rows: Array) -> Any:
        if not isinstance(rows, np.ndarray):
            return rows.data.ptr
        # A threshold has the same row throughout.
        return np.ascontiguousarray(rows if rows.strides[0] or number in self._read_in_place else rows[:1])
