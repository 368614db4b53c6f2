"""Which models a restart must bring back, where clients load and unload them. A crashed server cannot be asked.

A model returns only if its repository would give what was being served. Forests say what that is in the roll call,
up to the last moment. Of other models, the server is asked each second, over HTTP.
"""

import http.client
import json
import logging
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filbert.backend import roll_call
from filbert.backend.config_file import CONFIG_FILE, Config
from filbert.backend.instance_groups import Slot
from filbert.serving.endpoints import JSON, PRIVATE_SOCKET, Endpoint, http_endpoint
from filbert.serving.flags import Flags, config_in
from filbert.serving.restoration import difference, is_forest, steps_of, versions_to_load

logger = logging.getLogger("filbert")

ASK_SECONDS = 1.0
MOST_CONFIGS = 20
"""So many configs are asked for in one round, those asked for longest ago first."""
_NO_ANSWER = (OSError, http.client.HTTPException, ValueError, LookupError, TypeError)


class LoadedModels:
    def __init__(self, flags: Flags, endpoints: Sequence[Endpoint], folder: Path) -> None:
        self._flags, self._is_explicit = flags, flags.get("model-control-mode").lower() == "explicit"
        self._endpoint = http_endpoint(endpoints)
        self._needs_http = self._is_explicit or any(each.service == JSON for each in endpoints)
        self._folder = folder
        self._local = [Path(each) for each in flags.all("model-repository") if "://" not in each]
        self._has_remote = len(self._local) < len(flags.all("model-repository"))
        self._names = set(flags.all("load-model"))
        if "*" in self._names:
            self._names |= {folder.name for repository in self._local for folder in repository.glob("*/")}
        self._configs: dict[str, Config] = {}
        self._forests: list[dict[str, Any]] = []
        self._departed: set[str] = set()
        self._asked_at = 0.0

    def flags_to_start(self) -> Flags:
        """A server that has no HTTP endpoint gets a private one, in a folder that no other user can enter."""
        if not self._needs_http or self._endpoint is not None:
            return self._flags
        # A socket's path must be short. Triton works in the folder above this one.
        return self._flags.plus("allow-http", "true").plus("http-address", f"unix:{self._folder.name}/{PRIVATE_SOCKET}")

    def ask_if_due(self) -> None:
        if time.monotonic() - self._asked_at > ASK_SECONDS:
            self.ask()

    def ask(self) -> None:
        """If the server does not answer, as while it starts, the last answer stands."""
        if not self._is_explicit:
            return
        with suppress(*_NO_ANSWER), closing(self._connect()) as server:
            # The statistics list the ready models without reading the repository, but fail under namespaces.
            if self._flags.is_on("model-namespacing", False):
                models = self._answer(server, "/v2/repository/index", '{"ready": true}')
            else:
                models = self._answer(server, "/v2/models/stats")["model_stats"]
            self._names = {model["name"] for model in models}
            self._configs = {name: config for name, config in self._configs.items() if name in self._names}
            others = [name for name, config in self._configs.items() if not is_forest(config)]
            for name in [*(self._names - self._configs.keys()), *others][:MOST_CONFIGS]:
                config = self._answer(server, f"/v2/models/{quote(name, safe='')}/config")
                self._configs.pop(name, None)
                self._configs[name] = config
        self._asked_at = time.monotonic()

    def _connect(self) -> http.client.HTTPConnection:
        if (endpoint := self._endpoint) is not None:
            return http.client.HTTPConnection(endpoint.local_address, endpoint.port, 0.5)
        with ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self._folder, os.O_PATH))
            private = stack.enter_context(socket.socket(socket.AF_UNIX))
            private.settimeout(0.5)
            private.connect(f"/proc/self/fd/{folder}/{PRIVATE_SOCKET}")
            server = http.client.HTTPConnection("localhost")
            server.sock, server.auto_open = private.dup(), False
        return server

    def _answer(self, server: http.client.HTTPConnection, path: str, body: str | None = None) -> Any:
        keys = {key: value for header in self._flags.restricted_apis().values() for key, value in header.items()}
        server.request("GET" if body is None else "POST", path, body, keys)
        return json.load(server.getresponse())

    def take_roll(self) -> None:
        if self._is_explicit:
            self._forests, self._departed = list(roll_call.serving(self._folder)), roll_call.departed(self._folder)

    def flags_to_restore(self) -> Flags:
        if not self._is_explicit:
            return self._flags
        names = (self._names | {entry["config"]["name"] for entry in self._forests}) - self._departed - {"*"}
        lost = dict(self._changed_forests()) | dict(self._changed_others())
        # Loading an ensemble loads its steps too.
        needs = {name: self._steps_in_repositories(name) for name in names}
        absent = lost.keys() | self._departed
        while blocked := [name for name in names - absent if needs[name] & absent]:
            lost |= {name: f"it would load {min(needs[name] & absent)}" for name in blocked}
            absent.update(blocked)
        for name, reason in sorted(lost.items()):
            logger.error("%s stays unloaded, until a client loads it again: %s", name, reason)
        # The server crashed as it started, and a remote repository cannot be listed from here.
        if "*" in self._names and self._has_remote and not absent:
            return self._flags
        return self._flags.without("load-model").plus("load-model", *sorted(names - absent))

    def _changed_forests(self) -> Iterator[tuple[str, str]]:
        by_file: dict[Path, dict[int, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
        for entry in self._forests:
            by_file[Path(entry["file"])][int(entry["version"])].append(entry)
        for file, versions in by_file.items():
            folder = file.parent if file.name == CONFIG_FILE else file.parent.parent
            entries = versions[max(versions)]
            config, slots = entries[0]["config"], [Slot(*entry["slot"]) for entry in entries]
            # Triton makes a folder of its own for a remote model too, but that one holds the config.
            if folder.parent not in self._local and not (self._has_remote and file.is_file()):
                yield config["name"], "its files were not the repository's"
            elif field := difference(folder, config_in(file), config, slots):
                yield config["name"], f"its config differed from the repository's in {field}"
            elif unserved := versions_to_load(folder, config) - versions.keys():
                yield config["name"], f"the repository would give version {max(unserved)}, which was not being served"

    def _changed_others(self) -> Iterator[tuple[str, str]]:
        """Where namespaces share a name, Triton gives an error for its config."""
        for name, config in self._configs.items():
            if "error" not in config and not is_forest(config):
                for folder in self._folders_of(name):
                    if field := difference(folder, self._config_in_repository(folder), config, None):
                        yield name, f"its config differed from the repository's in {field}"

    def _steps_in_repositories(self, name: str) -> set[str]:
        configs = map(self._config_in_repository, self._folders_of(name))
        return {step.get("model_name", "") for config in configs for step in steps_of(config)}

    def _folders_of(self, name: str) -> list[Path]:
        return [repository / name for repository in self._local if (repository / name).is_dir()]

    def _config_in_repository(self, folder: Path) -> Config:
        named = folder / "configs" / f"{self._flags.get('model-config-name')}.pbtxt"
        return config_in(named if named.is_file() else folder / CONFIG_FILE)
