"""What any host does as Triton loads a version of a model: completes its config, and starts its instances."""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from filbert.backend import roll_call
from filbert.backend.changes import VersionReader, breaking_changes, newest_readable
from filbert.backend.columns import declares_records
from filbert.backend.config import check_config, complete_config, is_whole, with_dynamic_batching
from filbert.backend.config_file import config_as_stated, config_in_repository, config_path
from filbert.backend.contract import Contract
from filbert.backend.files import read_version, versions
from filbert.backend.instance_groups import Placement, Slot, placement_of
from filbert.model import Model

if TYPE_CHECKING:
    from filbert.backend.instance import Instance

logger = logging.getLogger("filbert")


class Version:
    """It reads its model once, and instances that are placed alike share their forest."""

    def __init__(self, folder: Path, server_pid: int, reader: VersionReader = read_version) -> None:
        self._folder, self._config_file, self._reader = folder, config_path(folder.parent, server_pid), reader
        self.number = folder.name
        self._model: Model | None = None
        self._contract: Contract | None = None
        self._instances: WeakValueDictionary[Placement, Instance] = WeakValueDictionary()
        self._starting = threading.Lock()

    def completed_config(self, received: Mapping[str, Any]) -> dict[str, Any]:
        config = dict(received)
        if not config["max_batch_size"] and not self._states_max_batch_size(config):
            del config["max_batch_size"]
        if is_whole(config):
            return with_dynamic_batching(config)
        return {"max_batch_size": 0} | complete_config(config, self._read(config))

    def sign_in(self, config: Mapping[str, Any], slot: Slot, is_worker: bool) -> Path | None:
        """Once an instance has started, so that a restart does not bring back a model whose start was the crash."""
        return roll_call.sign_in(config, self._config_file, self.number, slot, is_worker)

    def check(self, config: Mapping[str, Any]) -> Contract:
        """Reads the model, and logs what there is to say of it, once."""
        if self._contract is None:
            self._contract = check_config(config, self._read(config))
            self._warn_of_changes(config, self._read(config))
        return self._contract

    def start_instance(self, config: Mapping[str, Any], slot: Slot) -> "Instance":
        # This brings in the engines, which a process that only completes a config need not wait for.
        from filbert.backend.instance import Instance

        placement = placement_of(slot, config, config_in_repository(config, self._config_file))
        with self._starting:
            if (instance := self._instances.get(placement)) is None:
                instance = self._instances[placement] = Instance(self._read(config), self.check(config), placement)
        logger.info("version %s is %s", self._folder.name, instance.description)
        return instance

    def _read(self, config: Mapping[str, Any]) -> Model:
        if self._model is None:
            self._model = self._reader(config, self._folder)
        return self._model

    def _states_max_batch_size(self, config: Mapping[str, Any]) -> bool:
        """Triton gives 0 for a field that is left out. With no file to ask, a config with no other gap meant 0."""
        stated = config_as_stated(config, self._config_file, is_completed=False)
        return is_whole(config) if stated is None else "max_batch_size" in stated

    def _warn_of_changes(self, config: Mapping[str, Any], model: Model) -> None:
        folder, version = self._folder.parent, self._folder.name
        earlier = [number for number in versions(folder) if number < int(version)]
        if found := newest_readable(config, folder, earlier, self._reader):
            for change in breaking_changes(found[1], model, declares_records(config.get("input", ()))):
                logger.warning(
                    "clients of version %d will be answered wrongly by version %s: %s", found[0], version, change
                )
