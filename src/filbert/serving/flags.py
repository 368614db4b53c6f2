"""Triton's command line: what the user gave, what filbert adds, and what would fail obscurely."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from filbert.backend.config_file import CONFIG_FILE, Config, read_config_file
from filbert.backend.server_flags import TRUE
from filbert.errors import ConfigError

logger = logging.getLogger("filbert")

_WITHOUT_VALUE = ("disable-auto-complete-config", "help")
_CLIENT_SHM = "allow-client-shm"
_PATH_FLAGS = (
    "log-file",
    "trace-file",
    "grpc-server-cert",
    "grpc-server-key",
    "grpc-root-cert",
    "cache-directory",
    "repoagent-directory",
)
_TRACE_FILE = "triton,file="
_SHELL_SAFE = re.compile(r"[\w@%+=:,./-]+")


@dataclass(frozen=True)
class Flags:
    """Names without their dashes, and values, in order. As in Triton, a later value wins."""

    pairs: tuple[tuple[str, str | None], ...] = ()

    def all(self, name: str) -> list[str]:
        return [value or "" for flag, value in self.pairs if flag == name]

    def get(self, name: str, default: str = "") -> str:
        return [default, *self.all(name)][-1]

    def is_on(self, name: str, default: bool) -> bool:
        return self.get(name, str(default)).lower() in TRUE

    def plus(self, name: str, *values: object) -> "Flags":
        return Flags((*self.pairs, *((name, str(value)) for value in values)))

    def without(self, name: str) -> "Flags":
        return Flags(tuple(pair for pair in self.pairs if pair[0] != name))

    def with_default(self, name: str, value: object) -> "Flags":
        return self if self.all(name) else self.plus(name, value)

    def restricted_apis(self) -> dict[str, dict[str, str]]:
        """For each of Triton's APIs that is restricted over HTTP, the header that opens it and that header's value."""
        rules = (rule.partition(":") for rule in self.all("http-restricted-api"))
        return {api: dict([header.partition("=")[::2]]) for apis, _, header in rules for api in apis.split(",")}

    def words(self) -> list[str]:
        return [f"--{name}" if value is None else f"--{name}={value}" for name, value in self.pairs]


def parse_flags(words: Sequence[str], known: Sequence[str]) -> Flags:
    """Triton's flags under their full names, with each bare word as a repository, and filbert's defaults."""
    pairs: list[tuple[str, str | None]] = []
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            pairs.append(("model-repository", word))
            continue
        flag, equals, value = word.partition("=")
        if (name := _full_name(flag, known)) in _WITHOUT_VALUE:
            pairs.append((name, None))
        elif (given := value if equals else next(remaining, None)) is None:
            raise ConfigError(f"{word} needs a value")
        elif name in known:
            pairs.append(("model-repository" if name == "model-store" else name, _anchored(name, given)))
        elif given.lower() not in TRUE:
            raise ConfigError(f"this Triton server is too old for {flag}={given}: it always allows shared memory")
    flags = Flags(tuple(pairs))
    if vertex_repository := os.environ.get("AIP_STORAGE_URI"):
        flags = flags.with_default("model-repository", vertex_repository)
    if not flags.all("model-repository"):
        raise ConfigError("serve needs a model repository: filbert serve REPOSITORY")
    return flags.with_default("exit-on-error", "false")


def _full_name(flag: str, known: Sequence[str]) -> str:
    """Like Triton, this takes any abbreviation that fits just one flag."""
    name = flag.removeprefix("--")
    # Servers from before that flag do what it asks for.
    if name in (*known, _CLIENT_SHM) and name != flag:
        return name
    matches = [full for full in known if name and full.startswith(name)]
    if len(matches) > 1:
        raise ConfigError(f"{flag} could be any of {', '.join(f'--{full}' for full in matches)}")
    if not matches:
        hint = "".join(f"; did you mean --{match}?" for match in get_close_matches(name, known, 1, 0.85))
        raise ConfigError(
            f"{flag} is not a flag of filbert's or of this Triton server's{hint or '; a later release may have it'}"
        )
    return matches[0]


def _anchored(name: str, value: str) -> str:
    """The value with any path in it made absolute, since Triton is started in a folder of its own."""
    if name == "trace-config" and value.startswith(_TRACE_FILE):
        return _TRACE_FILE + str(Path(value.removeprefix(_TRACE_FILE)).absolute())
    return str(Path(value).absolute()) if value and name in _PATH_FLAGS else value


def is_shell_safe(text: object) -> bool:
    """Triton starts each worker through a shell, with its paths unquoted, and waits forever if that goes wrong."""
    return _SHELL_SAFE.fullmatch(str(text)) is not None


def link_repositories(flags: Flags, links: Path, is_native: bool = False) -> Flags:
    """Checks each local repository, and passes those with awkward paths by way of a link in `links`."""
    repositories: list[object] = []
    for number, text in enumerate(flags.all("model-repository")):
        if "://" in text:
            repositories.append(text)
            continue
        path = Path(text).absolute()
        _check_repository(path, is_native)
        if not is_shell_safe(path):
            (link := links / f"repository-{number}").symlink_to(path)
            path = link
        repositories.append(path)
    return flags.without("model-repository").plus("model-repository", *repositories)


def _check_repository(path: Path, is_native: bool) -> None:
    if not path.is_dir():
        raise ConfigError(f"the model repository {path} is not a folder")
    if (path / CONFIG_FILE).is_file():
        raise ConfigError(f"{path} is one model; serve the repository that holds it, {path.parent}")
    for folder in path.glob(".*/"):
        logger.warning("Triton will take %s for a model, and not report ready if it is none", folder)
    for folder in path.glob("*/"):
        config = config_in(folder / CONFIG_FILE)
        is_fil = folder.suffix == ".fil" or config.get("backend") == "fil"
        if config.get("backend") == "python" or config.get("runtime") == "model.py" or (is_fil and not is_native):
            for name in filter(None, (folder.name, config.get("default_model_filename"))):
                if not is_shell_safe(name):
                    raise ConfigError(
                        f"{folder}: Triton's Python backend cannot take the name {name!r}; "
                        "use only letters, digits and . _ - + = @ , :"
                    )


def config_in(file: Path) -> Config:
    """Empty for one that cannot be read. Triton loads no model with that, and says why."""
    try:
        return read_config_file(file, skip_unknown=True)
    except (ConfigError, OSError):
        return {}
