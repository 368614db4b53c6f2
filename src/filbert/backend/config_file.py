"""Configs as files: reading and writing their text, and finding the one that Triton loaded.

Only protobuf reads and writes the text. A config is a dict in the form that `filbert.backend.config` takes.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from filbert.backend.server_flags import flag_value
from filbert.errors import ConfigError

CONFIG_FILE = "config.pbtxt"
_SCHEMA = Path(__file__).with_name("schema") / "model_config.binpb"

Config = dict[str, Any]


def read_config_file(path: Path, skip_unknown: bool = False) -> Config:
    """Just what the file states, zeros and other defaults included. A later Triton may know more fields than these."""
    from google.protobuf import json_format, text_format

    try:
        text = path.read_text(encoding="utf-8", errors="replace")
        message = text_format.Parse(text, _message_type()(), allow_unknown_field=skip_unknown)
    except text_format.ParseError as error:
        raise ConfigError(f"{path}:{error}") from error
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def config_text(config: Config) -> str:
    from google.protobuf import json_format, text_format

    message = json_format.ParseDict(config, _message_type()())
    return text_format.MessageToString(message, as_utf8=True, use_short_repeated_primitives=True, use_index_order=True)


def config_as_stated(received: Mapping[str, Any], path: Path, is_completed: bool) -> Config | None:
    """The file behind a config that Triton has filled with defaults. None if the config came through the load API."""
    try:
        stated = read_config_file(path, skip_unknown=True) if path.is_file() else None
    except ConfigError:
        # Triton has read its config, so that is another.
        return None
    return stated if stated is not None and _is_part_of(stated, received, is_completed) else None


def config_in_repository(completed: Mapping[str, Any], path: Path) -> Config | None:
    """What the repository states, be that nothing, if it could have given all of this config but its instances."""
    if path.is_file():
        return config_as_stated(completed, path, is_completed=True)
    return {} if _is_part_of({}, completed, is_completed=True) else None


def config_path(model_folder: Path, server_pid: int) -> Path:
    """The file that this server takes for the model's config."""
    named = model_folder / "configs" / f"{flag_value(server_pid, 'model-config-name')}.pbtxt"
    return named if named.is_file() else model_folder / CONFIG_FILE


@cache
def _message_type() -> Any:
    """Triton's schema under proto2's rules, by which a field that is stated as 0 differs from one that is left out."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    schema = descriptor_pb2.FileDescriptorProto.FromString(_SCHEMA.read_bytes())
    schema.syntax = "proto2"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("inference.ModelConfig"))


def _is_part_of(stated: Config, received: Mapping[str, Any], is_completed: bool) -> bool:
    """Whether Triton's defaults and this backend's completion could give the one from the other, instances aside."""

    def texts(config: Mapping[str, Any]) -> dict[str, str]:
        return {name: value.get("string_value", "") for name, value in config.get("parameters", {}).items()}

    def dims(config: Mapping[str, Any]) -> dict[str, list[int]]:
        tensors = [*config.get("input", ()), *config.get("output", ())]
        return {tensor.get("name"): list(map(int, tensor["dims"])) for tensor in tensors if tensor.get("dims")}

    batch_size, stated_dims, received_dims = int(received.get("max_batch_size", 0)), dims(stated), dims(received)
    return (
        texts(stated) == texts(received)
        and stated.get("max_batch_size", batch_size) == batch_size
        and all(received_dims.get(name) == sizes for name, sizes in stated_dims.items())
        and (is_completed or stated_dims == received_dims)
    )
