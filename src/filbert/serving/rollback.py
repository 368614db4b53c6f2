"""Pins a model to one of its versions, and ends that pin. The rest of its config stays as it was, to the byte.

Two comments in the config remember the policy from before the pin, and the versions that were rolled back.
"""

import logging
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from filbert.backend.changes import lost_guards
from filbert.backend.config import check_config
from filbert.backend.config_file import CONFIG_FILE, Config, config_text, read_config_file
from filbert.backend.files import versions
from filbert.backend.succession import check_succession, misreadings, predecessor, read_stored
from filbert.errors import ConfigError, FilbertError, listed
from filbert.serving.model_folders import BACKEND, read_config, served_versions

logger = logging.getLogger("filbert")

LATEST = "latest"
_FIELD = "version_policy"
_EARLIER, _LEFT = "# Before filbert rollback:", "# Rolled back from versions:"
_TOKEN = re.compile(r"""#[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|[{<]|[}>](?:\s*[,;])?""")


def roll_back(folder: Path, wanted: int | str | None, force: bool) -> tuple[int, int]:
    """The version that clients got before, and the one that they get now."""
    if (config := read_config(folder)) is None:
        raise ConfigError(f"{folder} is no model's folder; expected that, or a repository and --name")
    if config.get("backend") != BACKEND:
        raise ConfigError(f"{folder} is served by {config.get('backend', '')!r}, not {BACKEND!r}")
    if not (present := versions(folder)):
        raise ConfigError(f"{folder} has no version folder")
    served = max(served_versions(folder, config), default=present[-1])
    left = set(map(int, re.findall(r"\d+", _note(_text_of(folder / CONFIG_FILE), _LEFT) or "")))
    if wanted is None:
        if not (earlier := [number for number in present if number < served and number not in left]):
            raise ConfigError(f"{folder} serves version {served}, and has no earlier one to go back to; see --to")
        wanted = earlier[-1]
    if (target := present[-1] if wanted == LATEST else int(wanted)) not in present:
        raise ConfigError(f"{folder} has no version {target}, only {listed(present)}")
    _check(folder, config, served, target, force)
    left = (left | {served} if served > target else left) - {target}
    # The server may have been told to take one of the named configs.
    paths = [folder / CONFIG_FILE, *sorted(folder.glob("configs/*.pbtxt"))]
    texts = [_rewritten(path, None if wanted == LATEST else target, left) for path in paths]
    for path, text in zip(paths, texts, strict=True):
        _replace(path, text)
    return served, target


def _check(folder: Path, config: Config, served: int, target: int, force: bool) -> None:
    """A version that the server would refuse would leave the model with none after the next restart."""
    try:
        after = read_stored(config, folder, folder / str(target))
        check_config(after.config, after.model)
        check_succession(config, after)
    except FilbertError as error:
        raise ConfigError(f"version {target} would not load, so name another with --to: {error}") from error
    if (before := predecessor(config, folder, {served, target})) is None or before.folder == after.folder:
        return
    for guard in lost_guards(before.model, after.model):
        logger.warning("version %d is less strict than version %d: %s", target, served, guard)
    if (changes := misreadings(before, after)) and not force:
        raise ConfigError(
            f"clients of version {served} would be answered wrongly by version {target}: {'; '.join(changes)}. "
            "Pass --force if its clients change with it"
        )


def _rewritten(path: Path, pinned: int | None, left: set[int]) -> str:
    text = _text_of(path)
    if (earlier := _note(text, _EARLIER)) is None:
        policy = read_config_file(path).get(_FIELD, {}) if path.is_file() else {}
        earlier = _line(policy) if policy and "specific" not in policy else ""
    for start, end in reversed(list(_policies(text))):
        text = text[:start] + text[end:].removeprefix("\n" * text[:start].endswith("\n"))
    text = re.sub(rf"^(?:{_EARLIER}|{_LEFT}).*\n?", "", text, flags=re.MULTILINE)
    lines = (
        [earlier] if pinned is None else [f"{_EARLIER} {earlier}".strip(), _line({"specific": {"versions": [pinned]}})]
    )
    lines += [f"{_LEFT} {' '.join(map(str, sorted(left)))}"] if left else []
    return text.removesuffix("\n") + "\n" + "".join(f"{line}\n" for line in lines if line)


def _policies(text: str) -> Iterator[tuple[int, int]]:
    """Where the field starts and ends. Protobuf's own parser keeps neither places nor comments."""
    depth, start = 0, None
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "{<") - (closes := token[0][0] in "}>")
        if not depth and token[0] == _FIELD:
            start = token.start()
        elif not depth and closes and start is not None:
            yield start, token.end()
            start = None


def _line(policy: Config) -> str:
    return " ".join(config_text({_FIELD: policy}).split())


def _note(text: str, opening: str) -> str | None:
    return found[1].strip() if (found := re.search(rf"^{opening}(.*)", text, re.MULTILINE)) else None


def _text_of(path: Path) -> str:
    """A folder named NAME.fil needs no config until now."""
    return path.read_bytes().decode(errors="surrogateescape") if path.is_file() else f'backend: "{BACKEND}"\n'


def _replace(path: Path, text: str) -> None:
    """All at once, since a server may be polling. A link is replaced, as its target may be other models' config too."""
    fresh = path.with_name(f".rollback-{uuid.uuid4().hex}")
    try:
        fresh.write_bytes(text.encode(errors="surrogateescape"))
        if path.exists():
            shutil.copymode(path, fresh)
        fresh.replace(path)
    finally:
        fresh.unlink(missing_ok=True)
