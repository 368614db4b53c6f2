"""The JSON port's HTTP server."""

import asyncio
import codecs
import hmac
import json
import logging
import resource
import socket
import sys
from collections import defaultdict
from http import HTTPStatus
from pathlib import Path

import uvloop
from aiohttp import web
from aiohttp.typedefs import Handler

from filbert.errors import InputError
from filbert.serving.json_port import openapi
from filbert.serving.json_port.bodies import TooManyRowsError, rows_of_array
from filbert.serving.json_port.catalogue import Catalogue
from filbert.serving.json_port.connections import Connections
from filbert.serving.json_port.scorer import RowScorer, UnansweredError, failure
from filbert.serving.json_port.settings import MAX_BODY_BYTES, JsonPortSettings
from filbert.serving.json_port.shadow import Shadow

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

    def application(self) -> web.Application:
        application = web.Application(middlewares=[_failing_in_json], client_max_size=MAX_BODY_BYTES + 1)
        application.router.add_get("/openapi.json", self._describe)
        for path in "/score/{name}", "/score/{name}/versions/{version:[0-9]{1,18}}":
            application.router.add_post(path, self._score)
            application.router.add_get(f"{path}/openapi.json", self._describe)
        return application

    async def _score(self, request: web.Request) -> web.Response:
        self._check_key(request, "inference")
        if (request.content_length or 0) > MAX_BODY_BYTES or len(body := await request.read()) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, MAX_BODY_BYTES + 1)
        body = body.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n")
        if not (is_array := body.startswith(b"[")):
            rows = [body]
        else:
            rows = (
                rows_of_array(body) if len(body) < _SMALL_BODY_BYTES else await asyncio.to_thread(rows_of_array, body)
            )
        name = request.match_info["name"]
        results = await self._scorer.score(name, _version_in(request), rows)
        for shadow in self.shadows.get(name, ()):
            shadow.follow(request.headers.get("X-Request-Id"), rows, results)
        if is_array:
            return _response(f"[{', '.join(results)}]")
        return _response(results[0], HTTPStatus.BAD_REQUEST if results[0].startswith(_FAILURE_START) else HTTPStatus.OK)

    async def _describe(self, request: web.Request) -> web.Response:
        self._check_key(request, "metadata")
        if name := request.match_info.get("name"):
            versions = (await self._scorer.versions(name, _version_in(request)))[:1]
        else:
            versions = [own[0] for _, own in sorted(self._scorer.catalogue.models().items())]
        return _response(json.dumps(openapi.document(versions)))

    def _check_key(self, request: web.Request, api: str) -> None:
        """This port is no way around `--http-restricted-api`."""
        for header, key in self._keys.get(api, {}).items():
            given = request.headers.get(header, "")
            if not hmac.compare_digest(*(text.encode(errors="surrogateescape") for text in (given, key))):
                raise UnansweredError(HTTPStatus.FORBIDDEN, f"this API is restricted; expected the header {header!r}")


@web.middleware
async def _failing_in_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except UnansweredError as error:
        return _response(failure(error), error.status)
    except TooManyRowsError as error:
        return _response(failure(error), HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    except (InputError, web.RequestPayloadError, ConnectionError) as error:
        return _response(failure(error), HTTPStatus.BAD_REQUEST)
    except web.HTTPRequestEntityTooLarge as error:
        return _response(failure(f"the body has over {MAX_BODY_BYTES:,} bytes, which is the limit"), error.status)
    except web.HTTPException as error:
        return _response(failure(f"{error.reason}; expected POST /score/NAME, or GET /openapi.json"), error.status)


def _version_in(request: web.Request) -> int | None:
    return int(request.match_info["version"]) if "version" in request.match_info else None


def _response(text: str, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=text.encode(), status=status, content_type="application/json")


async def _serve(settings: JsonPortSettings) -> None:
    triton = Connections(settings["triton_address"], settings["triton_port"], settings["keys"].get("inference", {}))
    routes = _Routes(RowScorer(triton, Catalogue(Path(settings["roll_call"]))), settings)
    await (runner := web.AppRunner(routes.application(), access_log=None)).setup()
    await web.SockSite(runner, socket.socket(fileno=settings["listener"]), backlog=_BACKLOG).start()
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()
    await asyncio.gather(*(task for own in routes.shadows.values() for shadow in own for task in shadow.tasks))


def main() -> None:
    logging.basicConfig(format="filbert: %(message)s")
    # Each request in flight takes two connections.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(_serve(json.loads(sys.stdin.readline())))
