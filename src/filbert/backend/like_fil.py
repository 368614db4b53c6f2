"""A choice to answer all of a server's models as NVIDIA's FIL would, or none. `fil_configs.py` has the default."""

import os

from filbert.errors import ConfigError

VARIABLE = "FILBERT_LIKE_FIL"
BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)


def chosen_by_server() -> bool | None:
    text = os.environ.get(VARIABLE, "").strip().lower()
    if text and text not in BOOLEANS:
        raise ConfigError(f"{VARIABLE} is {text!r}; expected 1 or 0")
    return BOOLEANS.get(text)


def choose_for_server(like_fil: bool | None) -> None:
    """For this process and those that it starts. None leaves the environment to say."""
    if like_fil is not None:
        os.environ[VARIABLE] = str(int(like_fil))
    chosen_by_server()
