"""How the server was started. Triton does not tell a backend, but its command line does."""

import os
from pathlib import Path

TRUE = ("true", "on", "1")


def flag_values(server_pid: int, name: str) -> list[str]:
    """All that were given, under any abbreviation. Triton would not have started with one that fits two flags."""
    words = os.fsdecode(Path("/proc", str(server_pid), "cmdline").read_bytes()).split("\0")
    values = []
    for word, following in zip(words, [*words[1:], ""], strict=True):
        flag, equals, value = word.partition("=")
        if len(flag) > 2 and f"--{name}".startswith(flag):
            values.append(value if equals else following)
    return values


def flag_value(server_pid: int, name: str) -> str:
    """The last, which is the one that counts. Empty if there is none."""
    return ["", *flag_values(server_pid, name)][-1]


def namespace_of(model_folder: Path, server_pid: int) -> str | None:
    """Under --model-namespacing, the repository that the model is from, spelt as Triton's own metrics spell it.

    A backend sees only a copy of a remote model. Where that leaves its repository in doubt, the copy stands for it.
    """
    if flag_value(server_pid, "model-namespacing").lower() not in TRUE:
        return None
    repositories = [*flag_values(server_pid, "model-repository"), *flag_values(server_pid, "model-store")]
    local = [each for each in repositories if Path(each) == model_folder.parent]
    remote = [each for each in repositories if "://" in each]
    return local[0] if local else remote[0] if len(remote) == 1 else str(model_folder)
