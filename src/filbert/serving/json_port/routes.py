"""The JSON port's HTTP server. It is aiohttp's low-level one, which spends less on each request."""

import asyncio
import codecs
import gc
import hmac
import json
import logging
import re
import resource
import socket
import sys
from collections import defaultdict
from functools import partial
from http import HTTPStatus
from pathlib import Path

import uvloop
from aiohttp import web

from filbert.errors import InputError
from filbert.serving.json_port import openapi
from filbert.serving.json_port.bodies import TooManyRowsError, rows_of_array
from filbert.serving.json_port.catalogue import Catalogue
from filbert.serving.json_port.connections import Connections
from filbert.serving.json_port.scorer import RowScorer, UnansweredError, failure
from filbert.serving.json_port.settings import MAX_BODY_BYTES, JsonPortSettings
from filbert.serving.json_port.shadow import Shadow

_ROUTE = re.compile(r"(?:/score/([^/]+)(?:/versions/([0-9]{1,18}))?)?(/openapi\.json)?")
_EXPECTED = "expected POST /score/NAME, or GET /openapi.json"
_SMALL_BODY_BYTES = 1 << 16
"""A larger one is cut into rows on another thread."""
_BACKLOG = 4096
_FAILURE_START = failure("")[:-2]


class _Routes:
    def __init__(self, scorer: RowScorer, settings: JsonPortSettings) -> None:
        self._scorer, self._keys = scorer, settings["keys"]
        self.shadows = defaultdict[str, list[Shadow]](list)
        for name, candidate, log in settings["shadows"]:
            self.shadows[name].append(Shadow(scorer, candidate, Path(log)))

    async def answer(self, request: web.BaseRequest) -> web.Response:
        try:
            if not (route := _ROUTE.fullmatch(request.path)) or not route[0]:
                raise UnansweredError(HTTPStatus.NOT_FOUND, f"there is no such route; {_EXPECTED}")
            name, version, describes = route[1], int(route[2]) if route[2] else None, route[3]
            if request.method != ("GET" if describes else "POST"):
                raise UnansweredError(HTTPStatus.METHOD_NOT_ALLOWED, f"the method is {request.method}; {_EXPECTED}")
            if self._keys:
                self._check_key(request, "metadata" if describes else "inference")
            status, text = await (self._describe(name, version) if describes else self._score(request, name, version))
        except UnansweredError as error:
            status, text = error.status, failure(error)
        except TooManyRowsError as error:
            status, text = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, failure(error)
        except web.HTTPRequestEntityTooLarge as error:
            status, text = error.status, failure(f"the body has over {MAX_BODY_BYTES:,} bytes, which is the limit")
        except (InputError, web.RequestPayloadError, ConnectionError) as error:
            status, text = HTTPStatus.BAD_REQUEST, failure(error)
        return web.Response(body=text.encode(), status=status, content_type="application/json")

    async def _score(self, request: web.BaseRequest, name: str, version: int | None) -> tuple[int, str]:
        if "Expect" in request.headers:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = (await request.read()).removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n")
        if not (is_array := body.startswith(b"[")):
            rows = [body]
        elif len(body) < _SMALL_BODY_BYTES:
            rows = rows_of_array(body)
        else:
            rows = await asyncio.to_thread(rows_of_array, body)
        results = await self._scorer.score(name, version, rows)
        for shadow in self.shadows.get(name, ()):
            shadow.follow(request.headers.get("X-Request-Id"), rows, results)
        if is_array:
            return 200, f"[{', '.join(results)}]"
        return 400 if results[0].startswith(_FAILURE_START) else 200, results[0]

    async def _describe(self, name: str | None, version: int | None) -> tuple[int, str]:
        if name:
            versions = (await self._scorer.versions(name, version))[:1]
        else:
            versions = [own[0] for _, own in sorted(self._scorer.catalogue.models().items())]
        return 200, json.dumps(openapi.document(versions))

    def _check_key(self, request: web.BaseRequest, api: str) -> None:
        """This port is no way around `--http-restricted-api`."""
        for header, key in self._keys.get(api, {}).items():
            given = request.headers.get(header, "")
            if not hmac.compare_digest(*(text.encode(errors="surrogateescape") for text in (given, key))):
                raise UnansweredError(HTTPStatus.FORBIDDEN, f"this API is restricted; expected the header {header!r}")


async def _serve(settings: JsonPortSettings) -> None:
    triton = Connections(settings["triton_address"], settings["triton_port"], settings["keys"].get("inference", {}))
    routes = _Routes(RowScorer(triton, Catalogue(Path(settings["roll_call"]))), settings)
    capped = partial(web.BaseRequest, loop=asyncio.get_running_loop(), client_max_size=MAX_BODY_BYTES)
    await (runner := web.ServerRunner(web.Server(routes.answer, request_factory=capped, access_log=None))).setup()
    await web.SockSite(runner, socket.socket(fileno=settings["listener"]), backlog=_BACKLOG).start()
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()
    await asyncio.gather(*(task for own in routes.shadows.values() for shadow in own for task in shadow.tasks))


def main() -> None:
    logging.basicConfig(format="filbert: %(message)s")
    # Each request in flight takes two connections.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # By default, Python would search the requests in flight for cycles every few of them.
    gc.freeze()
    gc.set_threshold(20_000)
    uvloop.run(_serve(json.loads(sys.stdin.readline())))
