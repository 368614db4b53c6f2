"""Times the GPU engine beside nvForest: values and classes, then SHAP. Times are microseconds a call."""

import argparse
import statistics
import sys
import time
from typing import NamedTuple

import cupy
import numpy as np

from filbert import Forest
from filbert.engines.gpu.launcher import Wanted
from filbert.engines.gpu.tuner import time_launch
from filbert.engines.protocol import VALUE
from filbert.model import Model, Task
from filbert.model.links import Link
from qa.gpu import peer
from qa.gpu.forests import SHAPES, grow, uniform_rows

BATCHES, SHAP_BATCHES = (1, 64, 1024, 65_536, 1_048_576), (1, 128, 4096)
FLOOR, MEAN, GOAL = 1.2, 2.2, 3
NO_PEER = 3
"""The exit status when there is nothing to compare with."""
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
        return f"{self.forest:14}{self.n_rows:8} {self.place:8}{self.ours * 1e6:8.0f}  {versus}  {self.note}".rstrip()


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


def model_of(shape):
    """As XGBoost would have trained it, unless its leaves are vectors, as scikit-learn's are."""
    ensemble = grow(shape)
    if shape.outputs > 1:
        return Model.around(ensemble, task=Task.MULTICLASS, classes=(np.arange(shape.outputs),))
    return (
        Model.around(ensemble, task=Task.BINARY, classes=(np.arange(2),))
        if shape.link is Link.SIGMOID
        else Model.around(ensemble)
    )


class Contest:
    def __init__(self, name, rehearsal, pinned_rate):
        self.name, self.rehearsal, self.pinned_rate = name, rehearsal, pinned_rate
        self.shape = SHAPES[name]._replace(trees=20, leaves=6) if rehearsal else SHAPES[name]
        self.seconds = 0 if rehearsal else 0.06
        self.model, start = model_of(self.shape), time.perf_counter()
        self.forest, self.load_seconds = Forest(self.model, "gpu"), time.perf_counter() - start
        self.automatic, self.reference = Forest(self.model), Forest(self.model, "numpy")
        self.best_peer = peer.load(self.model.ensemble, "cpu" if rehearsal else "gpu") if peer.is_installed() else None

    def cells(self, n_rows):
        """Values for host rows and device rows, and classes for device rows. Answers end up where the rows began."""
        host = uniform_rows(self.shape, n_rows)
        device, ours = cupy.asarray(host), self.forest.predict_value
        peer_device, checked = host if self.rehearsal else device, host[-_CHECKED_ROWS:]
        values, classes = self.best_peer(peer_device) if self.best_peer else (None, None)
        races = [
            ("host", lambda: ours(host), values and (lambda: cupy.asnumpy(values(host)))),
            ("device", lambda: ours(device), values and (lambda: values(peer_device))),
        ]
        if self.model.answers.classes:
            races.append(("classes", lambda: self.forest.predict(device), classes and (lambda: classes(peer_device))))
        for place, our_call, their_call in races:
            what = f"{self.name}, {n_rows} rows, {place}"
            want = (self.reference.predict if place == "classes" else self.reference.predict_value)(checked)
            require_close(our_call()[-_CHECKED_ROWS:], want, f"filbert on {what}")
            if their_call and place != "classes":
                require_close(their_call()[-_CHECKED_ROWS:], want, f"nvForest on {what}")
            our_time, their_time = [*race(list(filter(None, (our_call, their_call))), self.seconds), None][:2]
            note = self.compare_variants(device) if place == "device" else ""
            if place == "host":
                note = f"auto {race([lambda: self.automatic.predict_value(host)], self.seconds / 2)[0] * 1e6:.0f}"
                note += f", {host.nbytes / our_time / self.pinned_rate:.0%} of the copy rate" * (n_rows > 1024)
            yield Cell(self.name, n_rows, place, our_time, their_time, note)

    def compare_variants(self, rows):
        """Prints every variant's time, and says how the one in use and the untuned one compare with the best."""
        engine, times = self.forest._runner.engine, {}
        variants = engine.scorer(rows.dtype).scores
        launches, question = variants.at(len(rows)), Wanted(VALUE, (self.shape.outputs,), rows.dtype)
        for name, launch in launches.items():
            times[name] = time_launch(engine.card, launch, question, rows, min(times.values(), default=np.inf))
        ranking = sorted(times, key=times.get)
        print(f"  variants at {len(rows)} rows:", ", ".join(f"{name} {times[name] * 1e6:.0f}" for name in ranking))
        config, best = variants(len(rows)).config, times[ranking[0]]
        chosen = next(name for name, launch in launches.items() if launch.config == config)
        return f"{config.kernel}/{config.threads} {times[chosen] / best:.2f}, untuned {times['default'] / best:.2f}"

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
    """Lines about the targets, and whether all were met. With no peer, none is."""
    if any(cell.theirs is None for cell in cells):
        return "nvForest is not installed, so no speed target is checked (pip install nvforest-cu13).", False
    lines, met = [], True
    for what, places in (("values", ("host", "device")), ("classes", ("classes",))):
        if ratios := [cell.theirs / cell.ours for cell in cells if cell.place in places]:
            worst, mean = min(ratios), statistics.geometric_mean(ratios)
            figures = f"worst {worst:.2f}x (target {FLOOR}x), geometric mean {mean:.2f}x (target {MEAN}x, goal {GOAL}x)"
            lines.append(f"Against nvForest, {what}: {figures}.")
            met &= worst >= FLOOR and mean >= MEAN
    return "\n".join(lines), met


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
            for cell in contest.cells(n_rows):
                cells.append(cell)
                print(cell, flush=True)
        times = (f"{contest.shap_seconds(n_rows) * 1e6:.0f} for {n_rows}" for n_rows in shap_batches)
        shap_lines.append(f"{name:14} SHAP, by host rows: {', '.join(times)}; loaded in {contest.load_seconds:.1f} s")
        print(shap_lines[-1], flush=True)

    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    line, met = verdict(cells)
    print("\nMicroseconds a call. Device lines end with the variant in use, and times over the best variant's.")
    print(*cells, *shap_lines, sep="\n")
    print(f"{card}, CuPy {cupy.__version__}.")
    print(
        f"Copy rate: {pinned_rate / 1e9:.1f} GB/s from pinned memory, {ordinary_rate / 1e9:.1f} from ordinary memory."
    )
    print(line)
    return 0 if met or args.rehearsal else 1 if peer.is_installed() else NO_PEER


if __name__ == "__main__":
    sys.exit(main())
