"""One row from C, beside the C interfaces of ONNX Runtime and lignum: python -m qa.benchmarks.exported

Python sets each predictor up, and `stopwatch.c` then calls it on rows that differ from call to call. Each is given its
rows in the form that it reads, and memory for its answers. The first run builds lignum's C library with CMake.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path
from time import perf_counter

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import xgboost
from xgboost.libpath import find_lib_path

import filbert
from filbert.export.folder import export_model
from qa.benchmarks.models import CACHE, TYPICAL, trained

MODELS = ("LightGBM 100 x 31 leaves", TYPICAL, "CatBoost 1,000 x depth 6", "LightGBM regressor, 5 features")
N_ROWS, N_TURNS, LIGNUM = 2000, 10, "pylignum-0.3.0"
ORT = {
    **{"CreateEnv": 3, "DisableTelemetryEvents": 6, "CreateSession": 7, "Run": 9, "CreateSessionOptions": 10},
    **{"SetIntraOpNumThreads": 24, "CreateTensorWithDataAsOrtValue": 49, "CreateCpuMemoryInfo": 69},
}
"""Places in the `OrtApi` table, which only ever grows. The wheel has the library, but not its header."""


def places(array):
    return array.ctypes.data + np.arange(len(array)) * array.strides[0]


def calls(function, out, kept, *arguments):
    """Each argument is one word, or one for each row."""
    words = np.zeros((N_ROWS, 8), np.int64)
    words[:, : len(arguments)] = np.column_stack(np.broadcast_arrays(*arguments))
    return ctypes.cast(function, c_void_p), words, out, kept


def filberts_library(folder):
    library = ctypes.CDLL(folder / "libfilbert.so")
    library.filbert_open.restype = c_void_p
    return library


def by_filbert(folder, rows):
    library, out = filberts_library(folder), np.zeros((N_ROWS, 1))
    cells = np.stack([rows, np.zeros(rows.shape)], axis=2)
    model = library.filbert_open(bytes(folder / "model.filbert"))
    return calls(library.filbert_predict_row, out, cells, model, places(cells), places(out))


def by_lignum(file, rows, compiles):
    if not (built := CACHE / LIGNUM / "build" / "liblignum.so").exists():
        source = CACHE / LIGNUM
        download = ["download", "--no-deps", "--no-binary=pylignum", "-d", CACHE, LIGNUM.replace("-", "==")]
        subprocess.run([sys.executable, "-m", "pip", "-q", *download], check=True)
        shutil.unpack_archive(f"{source}.tar.gz", CACHE, filter="data")
        subprocess.run(["cmake", "-S", source, "-B", built.parent, "-DLIGNUM_NATIVE=ON"], check=True, stdout=2)
        subprocess.run(["cmake", "--build", built.parent], check=True, stdout=2)
    library, model, rows, out = ctypes.CDLL(built), c_void_p(), rows.astype(np.float64), np.zeros((N_ROWS, 1))
    assert not library.LignumModelLoad(bytes(file), b"auto", byref(model))
    assert not compiles or not library.LignumModelCompile(model, b"auto", b"", bytes(CACHE / "lignum"), b"")
    return calls(
        library.LignumModelPredict, out, rows, model.value, places(rows), 1, rows.shape[1], 0, 1, 1, places(out)
    )


def by_onnx_runtime(graph, file, rows):
    file.write_bytes(graph.SerializeToString())
    library = ctypes.CDLL(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")))
    library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32))
    table = library.OrtGetApiBase()[0](1)

    def call(name, *arguments):
        """Gives what a function that makes something has made."""
        made = c_void_p()
        assert not ctypes.CFUNCTYPE(c_void_p)(table[ORT[name]])(*arguments, byref(made)), name
        return made

    def tensors(matrix):
        size, shape = c_size_t(matrix.strides[0]), (ctypes.c_int64 * 2)(1, matrix.shape[1])
        facts = (size, shape, c_size_t(2), 1)
        made = (call("CreateTensorWithDataAsOrtValue", memory, c_void_p(at), *facts) for at in places(matrix).tolist())
        return np.array([each.value for each in made])

    environment, options, memory = (
        call("CreateEnv", 4, b""),
        call("CreateSessionOptions"),
        call("CreateCpuMemoryInfo", 1, 0),
    )
    call("DisableTelemetryEvents", environment)
    call("SetIntraOpNumThreads", options, 1)
    session, output = call("CreateSession", environment, bytes(file), options), graph.graph.output[-1]
    out = np.zeros((N_ROWS, len(graph.graph.output)), np.float32)
    names, given, wanted = (c_char_p * 2)(b"rows", output.name.encode()), tensors(rows), tensors(out)
    at = ctypes.addressof(names)
    return calls(
        table[ORT["Run"]],
        out,
        (names, given, wanted),
        session.value,
        0,
        at,
        places(given),
        1,
        at + 8,
        1,
        places(wanted),
    )


def contenders(estimator, rows, folder):
    """ONNX Runtime cannot run CatBoost's model, and lignum compiles none."""
    export_model(filbert.load(estimator, "cpu").model, folder)
    inputs, graph = [("rows", onnxmltools.convert.common.data_types.FloatTensorType([None, rows.shape[1]]))], None
    if isinstance(estimator, lightgbm.LGBMModel):
        estimator.booster_.save_model(file := folder / "model.txt")
        graph = onnxmltools.convert_lightgbm(estimator.booster_, initial_types=inputs, zipmap=False)
    elif isinstance(estimator, xgboost.XGBModel):
        estimator.save_model(file := folder / "model.ubj")
        graph = onnxmltools.convert_xgboost(estimator, initial_types=inputs)
    else:
        estimator.save_model(str(file := folder / "model.cbm"))
    found = {"filbert": by_filbert(folder, rows), "lignum": by_lignum(file, rows, False)}
    if graph:
        found["lignum, compiled"] = by_lignum(file, rows, True)
        found["ONNX Runtime"] = by_onnx_runtime(graph, folder / "model.onnx", rows)
    return found


def race(name, stopwatch, folder):
    estimator, rows = trained(name)
    rows = rows[:N_ROWS]
    expected = estimator.predict_proba(rows)[:, 1] if hasattr(estimator, "classes_") else estimator.predict(rows)
    found = contenders(estimator, rows, folder)
    times = {peer: np.zeros((N_TURNS + 1, N_ROWS), np.int64) for peer in found}
    for turn in range(N_TURNS + 1):
        for peer, (function, words, out, _) in found.items():
            spent = c_void_p(times[peer][turn].ctypes.data)
            assert not stopwatch.time_calls(function, c_void_p(words.ctypes.data), c_size_t(N_ROWS), spent), peer
            assert np.isclose(out[:, -1], expected, 1e-4, 1e-4).mean() >= (1 if peer == "filbert" else 0.98), peer
    figures = {peer: np.percentile(own[1:], [50, 99]) / 1000 for peer, own in times.items()}
    ratios = np.min([own for peer, own in figures.items() if peer != "filbert"], axis=0) / figures["filbert"]
    cells = (figures.get(peer) for peer in ("filbert", "ONNX Runtime", "lignum", "lignum, compiled"))
    shown = " | ".join("" if own is None else f"{own[0]:.2f} / {own[1]:.2f}" for own in cells)
    print(f"| {name} | **{ratios[0]:.1f}x** / {ratios[1]:.1f}x | {shown} |", flush=True)


def race_to_open(folder):
    ours, theirs, times = filberts_library(folder), ctypes.CDLL(find_lib_path()[0]), []
    for _ in range(21):
        booster, start = c_void_p(), perf_counter()
        model = ours.filbert_open(bytes(folder / "model.filbert"))
        middle = perf_counter()
        assert model and not theirs.XGBoosterCreate(None, c_size_t(0), byref(booster))
        assert not theirs.XGBoosterLoadModel(booster, bytes(folder / "model.ubj"))
        times.append((middle - start, perf_counter() - middle))
        ours.filbert_close(c_void_p(model))
        theirs.XGBoosterFree(booster)
    opening, loading = np.median(times, axis=0) * 1000
    size = (folder / "model.filbert").stat().st_size / 1e6
    print(f"\n{TYPICAL} ({size:.1f} MB) opens in {opening:.2f} ms. XGBoost loads its UBJSON in {loading:.2f} ms.")


def main():
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print("| model | lead | filbert | ONNX Runtime | lignum | lignum, compiled |\n| --- |" + " ---: |" * 5)
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(__file__).with_name("stopwatch.c"), Path(scratch, "stopwatch.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-Wall", "-Werror", source, "-o", built], check=True)
        for name in MODELS:
            race(name, ctypes.CDLL(built), Path(scratch, name))
        race_to_open(Path(scratch, TYPICAL))


if __name__ == "__main__":
    main()
