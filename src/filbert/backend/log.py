"""Sends filbert's log to the server's, with each line under the name of the model or instance at work."""

import logging
from collections.abc import Callable
from contextvars import ContextVar

speaker: ContextVar[str] = ContextVar("speaker", default="backend")

Write = Callable[[str], object]


class _ServerLog(logging.Handler):
    def __init__(self, info: Write, warning: Write, error: Write) -> None:
        super().__init__()
        self._info, self._warning, self._error = info, warning, error

    def emit(self, record: logging.LogRecord) -> None:
        is_error, is_warning = record.levelno >= logging.ERROR, record.levelno >= logging.WARNING
        write = self._error if is_error else self._warning if is_warning else self._info
        write(for_triton(f"filbert: {speaker.get()}: {self.format(record)}"))


def log_to_server(info: Write, warning: Write, error: Write) -> None:
    logger = logging.getLogger("filbert")
    logger.handlers, logger.propagate = [_ServerLog(info, warning, error)], False
    logger.setLevel(logging.INFO)


def for_triton(text: str) -> str:
    """Triton takes only sound UTF-8, and would end the text at a zero."""
    return text.encode(errors="surrogateescape").decode(errors="replace").replace("\0", "\\0")
