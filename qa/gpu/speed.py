"""Times the GPU engine beside nvForest, then every kernel variant and SHAP. Times are microseconds a call."""

import argparse
import statistics
import sys
import time
from typing import NamedTuple

import cupy
import numpy as np

from filbert import Forest
from filbert.engines.gpu.tuning import time_variants
from filbert.model import Model
from qa.gpu import peer
from qa.gpu.forests import SHAPES, grow, uniform_rows

BATCHES, SHAP_BATCHES = (1, 64, 1024, 65_536, 1_048_576), (1, 128, 4096)
FLOOR, MEAN = 1.0, 1.5
_CHECKED_ROWS = 256


class Cell(NamedTuple):
    forest: str
    n_rows: int
    place: str
    ours: float
    theirs: float | None
    note: str

    def __str__(self):
        versus = "" if self.theirs is None else f"nvForest {self.theirs * 1e6:9.0f} {self.theirs / self.ours:6.2f}x"
        return f"{self.forest:14}{self.n_rows:8} {self.place:7}{self.ours * 1e6:8.0f}  {versus}  {self.note}".rstrip()


def race(calls, seconds):
    """Each call's median seconds. They take turns, so that drift in the card's clocks falls on all alike."""
    times = [[] for _ in calls]
    for call in calls:
        call()
    while len(times[0]) < 3 or sum(map(sum, times)) < seconds:
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def copy_rates(n_bytes, seconds):
    """Bytes a second to the card, from pinned memory and from the ordinary kind that callers' rows are in."""
    runtime, stream = cupy.cuda.runtime, cupy.cuda.get_current_stream()
    target, pinned = cupy.empty(n_bytes, np.uint8), cupy.cuda.alloc_pinned_memory(n_bytes)
    ordinary = np.ones(n_bytes, np.uint8)

    def copy_from(address):
        runtime.memcpyAsync(target.data.ptr, address, n_bytes, runtime.memcpyDefault, stream.ptr)
        stream.synchronize()

    times = race([lambda: copy_from(pinned.ptr), lambda: copy_from(ordinary.ctypes.data)], seconds)
    return [n_bytes / taken for taken in times]


def require_close(got, want, what):
    np.testing.assert_allclose(cupy.asnumpy(got).reshape(want.shape), want, rtol=1e-4, atol=1e-4, err_msg=what)


class Contest:
    def __init__(self, name, rehearsal, pinned_rate):
        self.name, self.rehearsal, self.pinned_rate = name, rehearsal, pinned_rate
        self.shape = SHAPES[name]._replace(trees=20, leaves=6) if rehearsal else SHAPES[name]
        self.seconds = 0 if rehearsal else 0.1
        self.model = Model(grow(self.shape))
        self.forest, self.reference = Forest(self.model, "gpu"), Forest(self.model, "numpy")
        self.best_peer = peer.load(self.model.ensemble, "cpu" if rehearsal else "gpu") if peer.is_installed() else None

    def cells(self, n_rows):
        """For host rows and device rows. Either way the answers end up where the rows began."""
        host = uniform_rows(self.shape, n_rows)
        device, ours = cupy.asarray(host), self.forest.predict_value
        want = self.reference.predict_value(host[-_CHECKED_ROWS:])
        peer_device = host if self.rehearsal else device
        theirs = self.best_peer and self.best_peer(peer_device)
        for place, our_call, their_call in (
            ("host", lambda: ours(host), lambda: cupy.asnumpy(theirs(host))),
            ("device", lambda: ours(device), lambda: theirs(peer_device)),
        ):
            calls = {"filbert": our_call, "nvForest": their_call} if theirs else {"filbert": our_call}
            for who, call in calls.items():
                require_close(call()[-_CHECKED_ROWS:], want, f"{who} on {self.name}, {n_rows} {place} rows")
            our_time, their_time = [*race(list(calls.values()), self.seconds), None][:2]
            copy_share = f"{host.nbytes / our_time / self.pinned_rate:.0%} of the copy rate"
            note = self.compare_variants(device) if place == "device" else copy_share if n_rows > 1024 else ""
            yield Cell(self.name, n_rows, place, our_time, their_time, note)

    def compare_variants(self, rows):
        """Prints every variant's time, and says how the untuned choice compares with the best."""
        engine = self.forest._device_engine()
        predictor = engine.predictor(rows.dtype)
        times = time_variants(engine.card, self.model.ensemble, predictor, rows)
        ranking = sorted(times, key=times.get)
        print(
            f"  variants at {len(rows)} rows:", ", ".join(f"{recipe} {times[recipe] * 1e6:.0f}" for recipe in ranking)
        )
        plan = predictor.scores(len(rows)).plan
        chosen = next(recipe for recipe, job in predictor.variants(len(rows)).items() if job.plan == plan)
        return f"{chosen}, {times[chosen] / times[ranking[0]]:.2f} of {ranking[0]}"

    def shap_seconds(self, n_rows):
        rows = uniform_rows(self.shape, n_rows)
        values = self.forest.shap_values(rows)
        require_close(
            values.sum(axis=2), self.forest.predict_margin(rows).reshape(n_rows, -1), f"{self.name}'s SHAP sums"
        )
        if n_rows == 1:
            require_close(values, self.reference.shap_values(rows), f"{self.name}'s SHAP values")
        return race([lambda: self.forest.shap_values(rows)], self.seconds)[0]


def verdict(cells):
    """A line about the targets, and whether none was missed."""
    ratios = [cell.theirs / cell.ours for cell in cells if cell.theirs is not None]
    if not ratios:
        return "nvForest is not installed, so there is no comparison (pip install nvforest-cu13).", True
    worst, mean = min(ratios), statistics.geometric_mean(ratios)
    line = f"Against nvForest: worst {worst:.2f}x (target {FLOOR}x), geometric mean {mean:.2f}x (target {MEAN}x)."
    return line, worst >= FLOOR and mean >= MEAN


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forests", nargs="*", default=SHAPES)
    parser.add_argument("--rehearsal", action="store_true", help="tiny sizes, nvForest on the CPU, and no targets")
    args = parser.parse_args()
    batches, shap_batches = ((1, 1025), (1, 3)) if args.rehearsal else (BATCHES, SHAP_BATCHES)
    pinned_rate, ordinary_rate = copy_rates(*((1 << 16, 0) if args.rehearsal else (1 << 28, 0.5)))

    cells, shap_lines = [], []
    for name in args.forests:
        contest = Contest(name, args.rehearsal, pinned_rate)
        for n_rows in batches:
            cells += contest.cells(n_rows)
            print(*cells[-2:], sep="\n", flush=True)
        times = (f"{contest.shap_seconds(n_rows) * 1e6:.0f} for {n_rows}" for n_rows in shap_batches)
        shap_lines.append(f"{name:14} SHAP, by host rows: {', '.join(times)}")
        print(shap_lines[-1], flush=True)

    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    line, met = verdict(cells)
    print("\nMicroseconds a call. Device lines end with the untuned variant, and its time over the best one's.")
    print(*cells, *shap_lines, sep="\n")
    print(f"{card}, CuPy {cupy.__version__}.")
    print(
        f"Copy rate: {pinned_rate / 1e9:.1f} GB/s from pinned memory, {ordinary_rate / 1e9:.1f} from ordinary memory."
    )
    print(line)
    return 0 if met or args.rehearsal else 1


if __name__ == "__main__":
    sys.exit(main())
