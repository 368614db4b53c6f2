"""Sends a model's rows to a candidate too, once they have been answered, and logs both answers."""

import asyncio
import json
import logging
from datetime import UTC, datetime
from pathlib import Path

from filbert.serving.json_port.scorer import RowScorer, UnansweredError, failure

logger = logging.getLogger("filbert")

MOST_WAITING = 64
"""Requests. A candidate that falls further behind is not sent more, so it cannot use up the port's connections."""


class Shadow:
    def __init__(self, scorer: RowScorer, candidate: str, log: Path) -> None:
        self._scorer, self._candidate, self._log = scorer, candidate, log
        self.tasks: set[asyncio.Task[None]] = set()
        self._n_waiting = 0

    def follow(self, request_id: str | None, rows: list[bytes], served: list[str]) -> None:
        if self._candidate in self._scorer.catalogue.models():
            self.tasks.add(task := asyncio.create_task(self._compare(request_id, rows, served)))
            task.add_done_callback(self.tasks.discard)

    async def _compare(self, request_id: str | None, rows: list[bytes], served: list[str]) -> None:
        start = f'{{"time": "{datetime.now(UTC).isoformat()}", "request": {json.dumps(request_id)}'
        pairs = enumerate(zip(served, await self._answers(rows), strict=True))
        lines = "".join(f'{start}, "row": {row}, "served": {old}, "candidate": {new}}}\n' for row, (old, new) in pairs)
        try:
            # Opened each time, so that the file can be moved away. One write keeps the workers' lines apart.
            with self._log.open("ab", buffering=0) as file:
                file.write(lines.encode())
        except OSError as error:
            logger.error("cannot write to %s: %s", self._log, error.strerror)

    async def _answers(self, rows: list[bytes]) -> list[str]:
        if self._n_waiting >= MOST_WAITING:
            return [failure("skipped, since the candidate had fallen behind")] * len(rows)
        self._n_waiting += 1
        try:
            return await self._scorer.score(self._candidate, None, rows)
        except UnansweredError as error:
            return [failure(error)] * len(rows)
        finally:
            self._n_waiting -= 1
