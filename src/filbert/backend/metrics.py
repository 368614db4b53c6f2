"""Publishes tallies on Triton's own Prometheus port, from a thread of its own, so that no request waits for it.

Triton's histograms take one value a call. So the scores' is made of plain series, which PromQL reads just the same.
They are gauges, since a parser would add `_total` to the name of a counter.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from filbert.backend.log import for_triton
from filbert.backend.server_flags import namespace_of
from filbert.backend.tally import Counts, Tally
from filbert.drift.cells import bin_names
from filbert.model import Model
from filbert.model.baseline import shares_of

logger = logging.getLogger("filbert")

MOST_COLUMNS = 256
"""So many of a model's columns have series of their own. The rest share one."""
OTHER_COLUMNS = "(others)"
_MOST_LABEL_LENGTH = 200


class Family(NamedTuple):
    name: str
    meaning: str
    is_gauge: bool = False


ROWS = Family("filbert_rows_total", "Rows answered")
REFUSED = Family("filbert_refused_requests_total", "Requests that reached the model and were refused")
MISSING = Family("filbert_missing_cells_total", "Missing cells in the rows answered")
UNSEEN = Family("filbert_unseen_cells_total", "Cells of the rows answered that held a category unseen in training")
BINNED = Family("filbert_drift_cells_total", "Cells of the rows answered that fell in a bin of the baseline")
BASELINE = Family("filbert_drift_baseline_share", "Share of the sample's cells that fell in a bin", is_gauge=True)
BUCKET = Family("filbert_score_bucket", "Scores at or below a bound", is_gauge=True)
COUNT = Family("filbert_score_count", "Scores given", is_gauge=True)
SUM = Family("filbert_score_sum", "Sum of the finite scores given", is_gauge=True)


class Series(Protocol):
    """It leaves the server's page once nothing refers to it."""

    def increment(self, amount: float) -> None: ...

    def set(self, value: float) -> None: ...


NewSeries = Callable[[Family, Mapping[str, str]], Series]


def model_labels(name: str, version_folder: Path, server_pid: int) -> dict[str, str]:
    """Those that Triton's own series of the model have."""
    labels = {"model": name, "version": version_folder.name}
    if (namespace := namespace_of(version_folder.parent, server_pid)) is not None:
        labels["namespace"] = for_triton(namespace)
    return labels


class Report:
    """One tally's series."""

    def __init__(self, tally: Tally, model: Model, labels: Mapping[str, str], new_series: NewSeries) -> None:
        self._tally, needed = tally, list(model.features.needed_inputs)
        coded = model.features.coder_of_input or {}
        self._columns = [(MISSING, needed), (UNSEEN, [place for place in needed if place in coded])]
        self._bins = [
            {"column": _label(tally.names[column.place]), "bin": str(number), "holds": _label(name)}
            for column in tally.watched
            for number, name in enumerate(bin_names(model, column, {}))
        ]
        self._shares = [new_series(BASELINE, {**labels, **own}) for own in self._bins]
        shares = (share for column in tally.watched for share in shares_of(column.counts))
        for series, share in zip(self._shares, shares, strict=True):
            series.set(float(share))
        self._series = [new_series(family, {**labels, **own}) for family, own in self._labels()]
        self._progress, self._published = 0, np.zeros(len(self._series))

    def publish(self) -> None:
        if (progress := self._tally.progress()) == self._progress:
            return
        values = np.concatenate(list(self._values(self._tally.totals())), dtype=np.float64)
        for place in np.flatnonzero(values != self._published):
            self._series[place].increment(float(values[place] - self._published[place]))
            self._published[place] = values[place]
        self._progress = progress

    def _labels(self) -> Iterator[tuple[Family, dict[str, str]]]:
        yield ROWS, {}
        yield REFUSED, {}
        for family, places in self._columns:
            names = [self._tally.names[place] for place in places[:MOST_COLUMNS]]
            for name in names + [OTHER_COLUMNS] * (len(places) > MOST_COLUMNS):
                yield family, {"column": _label(name)}
        yield from ((BINNED, own) for own in self._bins)
        scores = self._tally.scores
        for output in map(str, range(scores.first, scores.first + scores.count)):
            for bound in [*(f"{bound:.12g}" for bound in scores.bounds), "+Inf"]:
                yield BUCKET, {"output": output, "le": bound}
            yield COUNT, {"output": output}
            yield SUM, {"output": output}

    def _values(self, counts: Counts) -> Iterator[np.ndarray]:
        """In the order of `_labels`."""
        yield counts.rows
        yield counts.refused
        for (_, places), cells in zip(self._columns, (counts.missing, counts.unseen), strict=True):
            yield cells[places[:MOST_COLUMNS]]
            if len(places) > MOST_COLUMNS:
                yield cells[places[MOST_COLUMNS:]].sum(keepdims=True)
        yield from (bins[: len(column.counts)] for bins, column in zip(counts.bins, self._tally.watched, strict=True))
        for buckets, total in zip(counts.buckets, counts.sums, strict=True):
            yield buckets.cumsum()[: len(self._tally.scores.bounds)]
            yield np.array([buckets.sum(), buckets.sum(), total])


def _label(text: str) -> str:
    return text[:_MOST_LABEL_LENGTH].encode(errors="replace").decode()


class Publisher:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._reports: set[Report] = set()
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_publishing, name="filbert-metrics", daemon=True).start()

    def add(self, report: Report) -> None:
        with self._lock:
            self._reports.add(report)

    def remove(self, report: Report) -> None:
        """Other instances of its model may keep the same series."""
        with self._lock:
            self._reports.remove(report)
            report.publish()

    def _keep_publishing(self) -> None:
        while True:
            time.sleep(self._seconds)
            try:
                self._publish()
            except Exception:  # The next round makes up for it, since counts are totals.
                logger.exception("cannot publish the metrics")

    def _publish(self) -> None:
        with self._lock:
            for report in self._reports:
                report.publish()
