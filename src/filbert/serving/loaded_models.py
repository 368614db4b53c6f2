"""Which models a restart must bring back, where clients load and unload them. A crashed server cannot be asked."""

import http.client
import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from filbert.backend import roll_call
from filbert.serving.flags import Flags
from filbert.serving.listening import Endpoint

logger = logging.getLogger("filbert")

ASK_SECONDS = 1.0
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class LoadedModels:
    def __init__(self, flags: Flags, endpoints: Sequence[Endpoint]) -> None:
        self._flags, self._is_explicit = flags, flags.get("model-control-mode").lower() == "explicit"
        self._endpoint = next((each for each in endpoints if each.service == "http" and self._is_explicit), None)
        self._names: set[str] | None = None
        self._is_restorable: dict[str, bool] = {}
        self._departed: set[str] = set()
        self._asked_at = 0.0

    def ask_if_due(self) -> None:
        if time.monotonic() - self._asked_at > ASK_SECONDS:
            self.ask()

    def ask(self) -> None:
        """If the server does not answer, as while it starts, the last answer stands."""
        if self._endpoint is None:
            return
        address, port = self._endpoint.address, self._endpoint.port
        connection = http.client.HTTPConnection(_LOOPBACK_OF.get(address, address), port, timeout=0.5)
        try:
            # Unlike the index, the statistics list the ready models without reading the repository.
            connection.request("GET", "/v2/models/stats")
            self._names = {model["name"] for model in json.load(connection.getresponse())["model_stats"]}
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
            logger.debug("cannot list the loaded models: %r", error)
        finally:
            connection.close()
            self._asked_at = time.monotonic()

    def take_roll(self, folder: Path) -> None:
        """Forests say for themselves whether they are loaded, which may have changed since the last answer."""
        self._is_restorable, self._departed = roll_call.models(folder), roll_call.departed(folder)

    def flags_to_restore(self) -> Flags:
        if not self._is_explicit:
            return self._flags
        if self._names is None:
            logger.warning("the server never listed its models, so of other backends only --load-model's will return")
        names = set(self._flags.all("load-model")) if self._names is None else self._names
        if "*" in names:
            return self._flags.without("load-model").plus("load-model", "*")
        lost = {name for name, is_restorable in self._is_restorable.items() if not is_restorable}
        for name in sorted(lost):
            logger.error("%s stays unloaded: its config was not the repository's, which could answer otherwise", name)
        return self._flags.without("load-model").plus(
            "load-model", *sorted({*names, *self._is_restorable} - lost - self._departed)
        )
