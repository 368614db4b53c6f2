"""Runs the command in the test's own process, which spares each test a second of imports."""

import io
from dataclasses import dataclass
from logging import INFO

import pandas as pd

from filbert.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str
    warnings: str
    notes: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), dtype={"id": str})

    def fails_with(self, *fragments):
        """Whether it wrote nothing but one line that holds each fragment."""
        assert self.status != 0 and self.out == ""
        assert self.err.count("\n") == 1, self.err
        for fragment in fragments:
            assert fragment in self.err
        return True


def run_filbert(capfd, caplog, *arguments):
    capfd.readouterr()
    caplog.clear()
    try:
        status = main([str(argument) for argument in arguments])
    except SystemExit as stop:
        status = stop.code
    warnings, notes = (
        "".join(f"{record.getMessage()}\n" for record in caplog.records if (record.levelno > INFO) == is_warning)
        for is_warning in (True, False)
    )
    return Outcome(status, *capfd.readouterr(), warnings, notes)
