"""The versions that Triton has loaded, as their instances tell the roll call."""

import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from filbert.backend import roll_call
from filbert.serving.json_port.translation import Translator

_TICK_NS = 20_000_000
"""Two changes to a folder within so long may leave it the same time."""


class Catalogue:
    def __init__(self, folder: Path) -> None:
        self._folder, self._descriptor, self._stamp = folder, os.open(folder, os.O_PATH), 0
        self._entries: dict[Path, tuple[int, Translator]] = {}
        self._models: dict[str, list[Translator]] = {}

    def models(self) -> dict[str, list[Translator]]:
        """Each model's highest version comes first, and of two loads of one version, the later."""
        if (stamp := os.fstat(self._descriptor).st_mtime_ns) != self._stamp:
            self._stamp = stamp if time.time_ns() - stamp > _TICK_NS else 0
            self._read()
        return self._models

    def _read(self) -> None:
        known, self._entries = self._entries, {}
        for path in roll_call.entries(self._folder):
            with suppress(FileNotFoundError):  # It has just signed out.
                self._entries[path] = known.get(path) or (path.stat().st_mtime_ns, _translator_in(path))
        if self._entries != known:
            models = defaultdict[str, list[Translator]](list)
            for _, each in sorted(self._entries.values(), key=lambda entry: (-entry[1].version, -entry[0])):
                # Several instances say the same.
                if not any(
                    (other.version, other.listing) == (each.version, each.listing) for other in models[each.name]
                ):
                    models[each.name].append(each)
            self._models = dict(models)


def _translator_in(path: Path) -> Translator:
    entry = json.loads(path.read_bytes())
    return Translator(entry["config"]["name"], int(entry["version"]), entry["listing"])
