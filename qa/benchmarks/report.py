"""Turns a run's figures into tables and a chart: python -m qa.benchmarks.report FOLDER"""

import json
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from filbert.benchmark.peers import TRAINING_LIBRARY
from filbert.engines.cpu.simd.target import TARGET
from filbert.process.cores import usable_cores

SHORT_NAMES = {TRAINING_LIBRARY: "library", "ONNX Runtime": "ONNX"}
PACKAGES = (
    "xgboost-cpu",
    "lightgbm",
    "catboost",
    "scikit-learn",
    "nvforest-cu13",
    "scikit-learn-intelex",
    "onnxruntime",
    "pylignum",
)


def table(header, rows):
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def best_peer(cell):
    return min((timing["p50"], name) for name, timing in cell["timings"].items() if name != "filbert")


def ratio(cell):
    return best_peer(cell)[0] / cell["timings"]["filbert"]["p50"]


def microseconds(seconds):
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def grid(cells, text):
    """Models down, batch sizes across."""
    models, sizes = (list(dict.fromkeys(cell[key] for cell in cells)) for key in ("model", "rows"))
    found = {(cell["model"], cell["rows"]): text(cell) for cell in cells}
    header = ["model", *(f"{size:,} row{'s' * (size > 1)}" for size in sizes)]
    return table(header, ([model, *(found[model, size] for size in sizes)] for model in models))


def engine_sections(cells):
    def text(cell):
        (peer, name), own = best_peer(cell), cell["timings"]["filbert"]["p50"]
        return f"**{ratio(cell):.1f}x** ({microseconds(own)} / {microseconds(peer)} {SHORT_NAMES.get(name, name)})"

    for kind in dict.fromkeys(cell["kind"] for cell in cells):
        chosen = [cell for cell in cells if cell["kind"] == kind]
        ratios = list(map(ratio, chosen))
        remarks = {f"- {c['model']}: {name} {remark}.\n": 0 for c in chosen for name, remark in c["remarks"].items()}
        summary = f"Geometric mean {geometric_mean(ratios):.1f}x; worst {min(ratios):.1f}x."
        yield f"## {kind}\n\n{summary}\n\n{grid(chosen, text)}\n{''.join(remarks)}"


def sweep_sections(cells):
    ratios = list(map(ratio, cells))
    summary = (
        f"{len(cells):,} calls. Geometric mean {geometric_mean(ratios):.1f}x; {sum(r < 1 for r in ratios)} slower."
    )
    yield f"## The sweep, beside the training library\n\n{summary}\n"
    for key in ("shape", "holder", "method"):
        groups = {name: [ratio(c) for c in cells if c[key] == name] for name in dict.fromkeys(c[key] for c in cells)}
        rows = ([name, f"{geometric_mean(found):.0f}x", f"{min(found):.1f}x"] for name, found in groups.items())
        yield table([key, "mean", "worst"], rows)
    keys, weakest = ("library", "shape", "holder", "method", "rows"), sorted(cells, key=ratio)[:30]
    yield table([*keys, "ratio"], ([*map(cell.get, keys), f"{ratio(cell):.1f}x"] for cell in weakest))


def scaling_sections(results):
    gains = grid(results["threads"], lambda cell: f"{cell['gain']:.2f}x ({cell['bound']:.2f}x)")
    yield f"## Two threads over one, and in brackets two callers over one\n\n{gains}"
    runs = [("typical", results["typical"])]
    runs += [("large", run) for run in results["large"]]
    yield "## Loading\n\n" + table(
        ["case", "nodes", "import s", "load s", "peak MB"],
        (
            [case, f"{run['nodes']:,}", f"{run['import']:.2f}", f"{run['load']:.2f}", f"{run['bytes'] / 1e6:,.0f}"]
            for case, run in runs
        ),
    )
    yield "## Scratch memory\n\n" + table(
        ["rows", "MB"], ([f"{run['rows']:,}", f"{run['bytes'] / 1e6:.1f}"] for run in results["scratch"])
    )


def server_sections(results, title=None):
    formats = {
        "per_second": ",.0f",
        "p50_us": ",.0f",
        "p99_us": ",.0f",
        "throughput_ratio": ".2f",
        "latency_ratio": ".2f",
    }
    rows = (
        [
            f"{load['rows']:,}",
            load["connections"],
            backend,
            *(format(figures[key], how) for key, how in formats.items()),
        ]
        for load in results["loads"]
        for backend, figures in load["backends"].items()
    )
    header = [
        "rows",
        "connections",
        "backend",
        "requests/s",
        "p50 µs",
        "p99 µs",
        "throughput / first",
        "p50 / first",
    ]
    yield f"## {title or 'Triton ' + results['versions']['triton']}\n\n{table(header, rows)}"


def many_models_sections(results):
    for title, runs in zip(("Many models", "Latency while a million nodes load"), results.values(), strict=True):
        cells = ([f"{value:,.2f}" if isinstance(value, float) else value for value in run.values()] for run in runs)
        yield f"## {title}\n\n{table(list(runs[0]), cells)}"


def draw_chart(cells, path):
    models, sizes = (list(dict.fromkeys(cell[key] for cell in cells)) for key in ("model", "rows"))
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "filbert"})
    figure = Figure((8, 6), layout="constrained")
    axes = figure.subplots()
    for place, (size, colour) in enumerate(zip(sizes, ("#c9a36b", "#a8743a", "#7d4e24", "#4a2c14"), strict=True)):
        ratios = [ratio(cell) for cell in cells if cell["rows"] == size]
        bars = axes.barh(np.arange(len(models)) + (place - 1.5) * 0.21, ratios, 0.2, color=colour, label=f"{size:,}")
        axes.bar_label(bars, fmt="%.1f", fontsize=7, padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(models)), models)
    axes.invert_yaxis()
    axes.set_xlabel("times faster than the fastest of the training library,\nlignum, nvForest, oneDAL and ONNX Runtime")
    axes.set_title(f"filbert on one CPU core ({TARGET.name})", loc="left")
    axes.legend(title="rows a call", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main(name):
    folder = Path(name)
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{found[1] if found else platform.machine()}, {usable_cores()} cores, {TARGET.name}"
    packages = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    sections = [
        f"# Benchmarks\n\n{machine}. Python {platform.python_version()}, {packages}.\n\n"
        "Cells give the ratio, then filbert's and the fastest peer's median microseconds a call.\n"
    ]
    parts = {
        "engine": engine_sections,
        "sweep": sweep_sections,
        "compilers": engine_sections,
        "scaling": scaling_sections,
        "server": server_sections,
        "json_port": lambda results: server_sections(results, "The JSON port"),
        "many_models": many_models_sections,
    }
    for part, describe in parts.items():
        if (path := folder / f"{part}.json").exists():
            results = json.loads(path.read_text())
            sections += describe(results)
            if part == "engine":
                draw_chart([cell for cell in results if cell["kind"] == "float32"], folder / "speed.svg")
    (folder / "results.md").write_text("\n".join(sections))
    print("\n".join(sections))


if __name__ == "__main__":
    main(*sys.argv[1:])
