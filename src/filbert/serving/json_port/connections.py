"""Connections to Triton's HTTP endpoint, which are kept open between requests.

A general client, such as aiohttp's, takes longer over a request than Triton does. These only wrap llhttp's parser.
"""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple, cast

import httptools

_JSON_SIZE = b"Inference-Header-Content-Length"
_HEAD = b"%s %s HTTP/1.1\r\n%sContent-Length: %d\r\n%s: %d\r\n\r\n"


class Reply(NamedTuple):
    status: int
    json: bytes
    tensors: bytes


class _Connection(asyncio.Protocol):
    _reply: asyncio.Future[Reply]
    _json_size: int | None
    _parts: list[bytes]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self._parser = cast(asyncio.Transport, transport), httptools.HttpResponseParser(self)
        self._loop = asyncio.get_running_loop()
        self._reply = self._loop.create_future()
        self._reply.cancel()

    def send(self, message: bytes) -> asyncio.Future[Reply]:
        if self.transport.is_closing():
            raise ConnectionError
        self._reply, self._parts, self._json_size = self._loop.create_future(), [], None
        self.transport.write(message)
        return self._reply

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == _JSON_SIZE:
            self._json_size = int(value)

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        body = b"".join(self._parts)
        size = len(body) if self._json_size is None else self._json_size
        if not self._parser.should_keep_alive():
            self.transport.close()
        if not self._reply.done():
            self._reply.set_result(Reply(self._parser.get_status_code(), body[:size], body[size:]))

    def connection_lost(self, error: Exception | None) -> None:
        if not self._reply.done():
            self._reply.set_exception(ConnectionError())


class Connections:
    """As many as there are requests in flight, so that one model's queue holds up no request to another."""

    def __init__(self, address: str, port: int | None, headers: Mapping[str, str]) -> None:
        """With no port, the address is a socket's path."""
        self._address, self._port, self._idle = address, port, list[_Connection]()
        self._headers = "".join(
            f"{name}: {value}\r\n" for name, value in {"Host": "localhost", **headers}.items()
        ).encode()

    async def call(self, method: bytes, path: str, json: bytes = b"", tensors: bytes = b"") -> Reply:
        """An OSError if Triton does not answer."""
        while self._idle and self._idle[-1].transport.is_closing():
            self._idle.pop()
        connection = self._idle.pop() if self._idle else await self._connect()
        head = _HEAD % (method, path.encode(), self._headers, len(json) + len(tensors), _JSON_SIZE, len(json))
        reply = await connection.send(head + json + tensors)
        self._idle.append(connection)
        return reply

    async def _connect(self) -> _Connection:
        loop = asyncio.get_running_loop()
        if self._port is None:
            return (await loop.create_unix_connection(_Connection, self._address))[1]
        return (await loop.create_connection(_Connection, self._address, self._port))[1]
