"""Has Triton score a request's rows, and pins each refusal on the one row that caused it."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Sequence
from http import HTTPStatus

from filbert.errors import FilbertError, InputError
from filbert.inputs.faults import RowError
from filbert.serving.json_port.catalogue import Catalogue
from filbert.serving.json_port.connections import Connections, Reply
from filbert.serving.json_port.translation import Translator

_MOST_ROWS = 256
"""In one request to Triton. Translating more would keep other clients waiting."""
_MOST_IN_FLIGHT = 8
"""Requests to Triton for one of a client's."""
_ROW_FAULT = re.compile(r"row (\d+): (.*)", re.DOTALL)
_NOT_READY = "Request for unknown model"

Part = Sequence[int]
"""Some of a request's rows, by their places."""


class UnansweredError(FilbertError):
    """The fault is in no row, so the whole request fails."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def failure(message: object) -> str:
    return json.dumps({"error": str(message)})


class RowScorer:
    def __init__(self, triton: Connections, catalogue: Catalogue) -> None:
        self._triton, self.catalogue = triton, catalogue

    async def score(self, name: str, version: int | None, rows: list[bytes]) -> list[str]:
        """Each row's result or error, as JSON."""
        results = [""] * len(rows)
        if len(rows) == 1:
            await self._score_part(name, version, rows, [0], results)
            return results
        await self.versions(name, version)
        pending = deque(_cut(range(len(rows)), _MOST_ROWS))
        while pending:
            parts = [pending.popleft() for _ in range(min(len(pending), _MOST_IN_FLIGHT))]
            for again in await asyncio.gather(
                *(self._score_part(name, version, rows, each, results) for each in parts)
            ):
                pending.extend(again)
        return results

    async def versions(self, name: str, version: int | None) -> list[Translator]:
        if found := [each for each in self.catalogue.models().get(name, ()) if version in (None, each.version)]:
            return found
        # Until Triton has started, the model may yet come.
        await self._call(b"GET", "/v2/health/live")
        wanted = f"{name!r:.300}" if version is None else f"version {version} of {name!r:.300}"
        raise UnansweredError(HTTPStatus.NOT_FOUND, f"filbert is not serving {wanted}; /openapi.json lists its models")

    async def _score_part(
        self, name: str, version: int | None, rows: list[bytes], part: Part, results: list[str]
    ) -> list[Part]:
        """Gives the parts that must be sent again."""
        try:
            answered = await self._ask_newest(name, version, [rows[place] for place in part])
        except RowError as error:
            results[part[error.row]] = failure(error.fault)
            # In halves, so that many bad rows do not each have all the others sent again.
            return _cut([*part[: error.row], *part[error.row + 1 :]], len(part) // 2 or 1)
        except InputError as error:
            if len(part) > 1:
                return _cut(part, (len(part) + 1) // 2)
            answered = [failure(error)]
        for place, result in zip(part, answered, strict=False):
            results[place] = result
        return _cut(part[len(answered) :], len(answered)) if len(answered) < len(part) else []

    async def _ask_newest(self, name: str, version: int | None, rows: list[bytes]) -> list[str]:
        """For as many rows as one request may have.

        A version is in the roll call a little before it is ready, and a little after. So each is tried in turn, and
        all of them once more, in case one took over from another in between.
        """
        while True:
            translators = await self.versions(name, version)
            waiting = translators * min(2, len(translators))
            while waiting:
                translator = waiting.pop(0)
                try:
                    return await self._ask(translator, rows[: translator.listing["most_rows"]])
                except RowError:
                    raise
                except (InputError, UnansweredError) as error:
                    fault = error
                if not str(fault).startswith(_NOT_READY):
                    # No older version may answer what this one refuses. Only another load of it may.
                    loads = [each for each in translators if each.version == translator.version]
                    waiting = [each for each in waiting if each in loads] if len(loads) > 1 else []
            if translators == await self.versions(name, version):
                raise fault

    async def _ask(self, translator: Translator, rows: list[bytes]) -> list[str]:
        reply = await self._call(b"POST", translator.path, *translator.request(rows))
        if reply.status == 200:
            return translator.results(reply.json, reply.tensors, len(rows))
        message = json.loads(reply.json.decode(errors="replace"))["error"]
        if reply.status != HTTPStatus.BAD_REQUEST:
            raise UnansweredError(reply.status, message)
        found = _ROW_FAULT.fullmatch(message)
        raise RowError(int(found[1]), found[2]) if found else InputError(message)

    async def _call(self, method: bytes, path: str, *body: bytes) -> Reply:
        try:
            return await self._triton.call(method, path, *body)
        except OSError as error:
            message = "Triton does not answer; it is starting, or has stopped"
            raise UnansweredError(HTTPStatus.SERVICE_UNAVAILABLE, message) from error


def _cut(part: Part, size: int) -> list[Part]:
    return [part[start : start + size] for start in range(0, len(part), size)]
