"""The headers that Triton forwards. They reach a backend as request parameters, as misspelt columns do."""

import re
from contextlib import suppress

from filbert.backend.server_flags import flag_value

_FLAGS = ("http-header-forward-pattern", "grpc-header-forward-pattern")


def forwarded_headers(server_pid: int) -> tuple[re.Pattern[str], ...]:
    """Triton looks for each pattern anywhere in a header's name, in any case."""
    patterns = []
    for text in filter(None, (flag_value(server_pid, flag) for flag in _FLAGS)):
        # Of RE2's syntax, Python lacks this way to heed case, and a few others, which leave headers to ignored_columns.
        with suppress(re.error):
            patterns.append(re.compile(text.removeprefix("(?-i)"), re.IGNORECASE))
    return tuple(patterns)
