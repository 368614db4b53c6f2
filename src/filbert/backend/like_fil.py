"""Where NVIDIA's FIL answers a config differently, and who has asked for FIL's way.

The choice is the model's parameter `like_fil`, or else the server's FILBERT_LIKE_FIL.
"""

import os

from filbert.errors import ConfigError

VARIABLE = "FILBERT_LIKE_FIL"
SQUEEZE_VARIABLE = "FILBERT_SQUEEZE_OUTPUTS"
BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)
HOW_TO_CHOOSE = (
    f"For FIL's way, pass --like-fil, set {VARIABLE}=1 or set the parameter like_fil to true; "
    "--no-like-fil, 0 or false keeps filbert's without this warning"
)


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


def squeezes(for_model: bool | None) -> bool | None:
    """Whether responses drop their axes of length 1. None if nobody has said."""
    if for_model is not None:
        return for_model
    if text := os.environ.get(SQUEEZE_VARIABLE):
        return text == "1" or bool(chosen_by_server())
    return chosen_by_server()
