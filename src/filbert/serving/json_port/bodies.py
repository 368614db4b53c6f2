"""Cuts a request's body into its rows. Each keeps its own bytes, so whatever is wrong inside it stays with it."""

import json
import re

from filbert.errors import InputError
from filbert.serving.json_port.settings import MAX_ROWS

# It only finds where a value ends.
_SKIPPER = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)
_OPENING, _AFTER_ROW = re.compile(r"\[[ \t\r\n]*"), re.compile(r"[ \t\r\n]*(?:,[ \t\r\n]*|(\])\Z)")


class TooManyRowsError(InputError):
    pass


def rows_of_array(body: bytes) -> list[bytes]:
    """The body has no space around it."""
    # One character for each byte.
    text, rows = body.decode("latin-1"), list[bytes]()
    found = _OPENING.match(text)
    if found and text[found.end() :] == "]":
        return rows
    while found and not found.lastindex:
        if len(rows) == MAX_ROWS:
            raise TooManyRowsError(f"the array has over {MAX_ROWS:,} rows, which is the limit")
        try:
            end = _SKIPPER.raw_decode(text, found.end())[1]
        except (ValueError, RecursionError) as error:
            raise InputError(f"the body is not JSON, from row {len(rows)} on: {error}") from None
        rows.append(body[found.end() : end])
        found = _AFTER_ROW.match(text, end)
    if not found:
        raise InputError(f"the body is not JSON: expected a comma, or the array's end, after {len(rows)} row(s)")
    return rows
