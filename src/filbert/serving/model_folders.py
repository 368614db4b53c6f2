"""One model's folder: its config.pbtxt and its numbered versions."""

from pathlib import Path

from filbert.backend.config_file import CONFIG_FILE, Config, read_config_file
from filbert.backend.files import versions
from filbert.errors import ConfigError
from filbert.serving.flags import is_shell_safe

BACKEND = "fil"
_LONGEST_NAME = 255


def read_config(folder: Path) -> Config | None:
    path = folder / CONFIG_FILE
    # Triton takes a folder's suffix for its backend where the config names none.
    implied = {"backend": BACKEND} if folder.suffix == f".{BACKEND}" and versions(folder) else {}
    if not path.is_file():
        return implied or None
    return implied | {field: value for field, value in read_config_file(path).items() if value != ""}


def is_model_folder(path: Path) -> bool:
    return (path / CONFIG_FILE).is_file() or (path.resolve().suffix == f".{BACKEND}" and bool(versions(path)))


def served_versions(folder: Path, config: Config) -> list[int]:
    """Those that the config's `version_policy` asks for, whether or not they exist."""
    policy = config.get("version_policy", {})
    if "specific" in policy:
        return sorted(map(int, policy["specific"].get("versions", ())))
    if "all" in policy:
        return versions(folder)
    return versions(folder)[-(policy.get("latest", {}).get("num_versions") or 1) :]


def check_model_name(name: str) -> None:
    if len(name.encode(errors="replace")) > _LONGEST_NAME:
        raise ConfigError(f"a model's name can have at most {_LONGEST_NAME} bytes")
    if not is_shell_safe(name) or "/" in name or name.startswith("."):
        raise ConfigError(
            f"{name!r} cannot name a model; use only letters, digits and . _ - + = @ , : and do not start with a dot"
        )


def check_names(folder: Path, config: Config) -> None:
    """What Triton itself demands of the names in a folder that it runs through its Python backend."""
    check_model_name(folder.name)
    if config.get("name", folder.name) != folder.name:
        raise ConfigError(f"the config's name is {config['name']!r}, but its folder is {folder.name!r}")
    file_name = config.get("default_model_filename")
    if file_name and not is_shell_safe(file_name):
        raise ConfigError(f"default_model_filename is {file_name!r}; use only letters, digits and . _ - + = @ , :")


def check_triton_rules(folder: Path, config: Config) -> None:
    """The common mistakes for which Triton refuses a config before any backend sees it."""
    max_batch_size = config.get("max_batch_size", 0)
    if max_batch_size < 0:
        raise ConfigError(f"max_batch_size is {max_batch_size}; expected a number from 0 up")
    for size in config.get("dynamic_batching", {}).get("preferred_batch_size", ()):
        if size <= 0 or size > max_batch_size:
            limit = max_batch_size or "which the config must then state"
            raise ConfigError(f"preferred_batch_size is {size}; expected from 1 to max_batch_size, {limit}")
    for group in config.get("instance_group", ()):
        if group.get("gpus") and group.get("kind") in ("KIND_CPU", "KIND_MODEL"):
            raise ConfigError(f"an instance_group of {group['kind']} lists gpus; remove them")
    for output in config.get("output", ()):
        if (name := output.get("label_filename")) and not (folder / name).is_file():
            raise ConfigError(f"label_filename is {name!r}, but {folder} holds no such file")
