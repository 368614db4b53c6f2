"""What any host does as Triton loads a version of a model: completes its config, and starts its instances."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from filbert.backend import roll_call
from filbert.backend.config import check_config, complete_config, is_whole, with_dynamic_batching
from filbert.backend.config_file import config_as_stated, config_in_repository, config_path
from filbert.backend.contract import Contract
from filbert.backend.files import read_version
from filbert.backend.forwarded_headers import forwarded_headers
from filbert.backend.instance_groups import Placement, Slot, placement_of
from filbert.backend.listing import has_json_port, listing_of, may_ask_for_classes
from filbert.backend.response_cache import check_cached_answers
from filbert.backend.succession import Stored, VersionReader, check_succession, note_served, read_stored

if TYPE_CHECKING:
    from filbert.backend.instance import Instance

logger = logging.getLogger("filbert")


class Version:
    """It reads its model once, and instances that are placed alike share their forest."""

    def __init__(self, folder: Path, server_pid: int, reader: VersionReader = read_version) -> None:
        self._folder, self._config_file, self._reader = folder, config_path(folder.parent, server_pid), reader
        self.number, self._headers = folder.name, forwarded_headers(server_pid)
        self._stated: Mapping[str, Any] | None = None
        self._stored: Stored | None = None
        self._contract: Contract | None = None
        self._instances: WeakValueDictionary[Placement, Instance] = WeakValueDictionary()
        self._starting = threading.Lock()

    def completed_config(self, received: Mapping[str, Any]) -> dict[str, Any]:
        config = dict(received)
        if not config["max_batch_size"] and not self._states_max_batch_size(config):
            del config["max_batch_size"]
        self._stated = config
        if is_whole(config):
            return with_dynamic_batching(config)
        return {"max_batch_size": 0} | complete_config(config, self._read(config).model)

    def sign_in(self, config: Mapping[str, Any], slot: Slot, is_worker: bool) -> Path | None:
        """Once an instance has started, so that a restart does not bring back a model whose start was the crash."""
        listing = listing_of(config, self._read(config).model, self.check(config)) if has_json_port() else None
        return roll_call.sign_in(config, self._config_file, self.number, slot, is_worker, listing)

    def check(self, config: Mapping[str, Any]) -> Contract:
        """Reads the model, holds it to its config and to earlier versions, and logs what there is to say, once."""
        if self._contract is None:
            stored = self._read(config)
            answered = {**config, "parameters": stored.config.get("parameters", {})}
            contract = check_config(answered, stored.model)
            check_succession(self._as_stated(config), stored, self._reader)
            check_cached_answers(answered, self._folder)
            note_served(stored)
            may_ask = may_ask_for_classes(config, stored.model, contract)
            self._contract = replace(contract, forwarded_headers=self._headers, may_ask_for_classes=may_ask)
        return self._contract

    def start_instance(self, config: Mapping[str, Any], slot: Slot) -> "Instance":
        # This brings in the engines, which a process that only completes a config need not wait for.
        from filbert.backend.instance import Instance

        placement = placement_of(slot, config, config_in_repository(config, self._config_file))
        with self._starting:
            if (instance := self._instances.get(placement)) is None:
                instance = Instance(self._read(config).model, self.check(config), placement)
                self._instances[placement] = instance
        logger.info("version %s is %s", self._folder.name, instance.description)
        return instance

    def _read(self, config: Mapping[str, Any]) -> Stored:
        if self._stored is None:
            self._stored = read_stored(self._as_stated(config), self._folder.parent, self._folder, self._reader)
        return self._stored

    def _as_stated(self, config: Mapping[str, Any]) -> Mapping[str, Any]:
        """With its tensors as their author wrote them. An isolated instance has not seen them before completion."""
        if self._stated is None:
            filed = config_in_repository(config, self._config_file)
            tensors = {} if filed is None else {field: filed.get(field, []) for field in ("input", "output")}
            self._stated = {**config, **tensors}
        return self._stated

    def _states_max_batch_size(self, config: Mapping[str, Any]) -> bool:
        """Triton gives 0 for a field that is left out. With no file to ask, a config with no other gap meant 0."""
        stated = config_as_stated(config, self._config_file, is_completed=False)
        return is_whole(config) if stated is None else "max_batch_size" in stated
