import os
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import numpy as np
import pytest

from filbert.cli import COMMANDS, parse_arguments

FILBERT = [sys.executable, "-m", "filbert"]


@pytest.mark.parametrize("command", [[], *([name.replace("_", "-")] for name in COMMANDS)], ids=str)
def test_help_imports_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "filbert", *command, "--help"], capture_output=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.decode().splitlines()}
    assert done.returncode == 0 and done.stdout.startswith(b"usage: filbert")
    assert "argparse" in imported and not imported & {"numpy", "numba", "pyarrow", "treelite", "tritonclient"}


def test_version(filbert):
    assert filbert("--version").out == f"filbert {version('filbert')}\n"


def test_only_serve_takes_unknown_flags_and_keeps_their_order(filbert):
    flags = ["models", "--http-port", "1", "--ho=2", "--log-verbose=1"]
    assert parse_arguments(["serve", *flags]).triton_flags == flags
    assert filbert("inspect", "model", "--eng", "cpu").fails_with("unrecognized arguments: --eng cpu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["inspect", "no such\nfile"], "no such"),
        (["inspect", "x", "--threads", "0"], "'0' is not a whole number"),
        (["inspect", "x", "--iteration-limit", "most"], "--iteration-limit"),
        (["inspect", "nowhere", "--pickle"], "nowhere: No such file"),
        (["inspect", os.devnull, "--pickle"], "not a readable pickle"),
        (["predict", "x", "y", "--encoding", "hex"], "not a text encoding"),
        (["predict", "x", "y", "--delimiter", ";;"], "not one ASCII character"),
    ],
)
def test_errors_are_one_line(filbert, arguments, message):
    assert filbert(*arguments).fails_with(message)


def test_a_closed_pipe_is_not_an_error(nameless, tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((50_000, 3)))
    command = [*FILBERT, "predict", nameless.path, tmp_path / "rows.npy", "--engine", "numpy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b'"prediction"\n'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_a_run_is_quiet_and_leaves_the_old_output(nameless, tmp_path, number):
    data, output = tmp_path / "rows.csv", tmp_path / "out" / "scores.csv"
    data.write_text("a;b;c\n" + "1;2;3\n" * 5_000_000, encoding="cp1252")
    output.parent.mkdir()
    output.write_text("old")
    command = [*FILBERT, "predict", nameless.path, data, "-o", output, "--engine", "numpy", "--encoding", "cp1252"]
    # A shell starts its background jobs with Ctrl-C ignored.
    options = {"stderr": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, **options) as process:
        while process.poll() is None and not any(path.stat().st_size for path in output.parent.glob(".*")):
            time.sleep(0.02)
        process.send_signal(number)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 128 + number)
    assert [path.read_text() for path in output.parent.iterdir()] == ["old"]
