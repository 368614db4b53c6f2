"""Whether a version may take over the clients of an earlier one.

`add` checks each version that it stores, or is forced to pass it, and leaves a receipt. The server checks any other
against the newest version that it knows to have had clients: one with a receipt, or one that it has served itself.
Behind no such version, one could as well have been forced by a release that left no receipts, and must be served.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filbert.backend.changes import breaking_changes, lost_guards
from filbert.backend.columns import declares_records
from filbert.backend.config import complete_config
from filbert.backend.fil_configs import as_answered
from filbert.backend.files import find_model_file, predates_receipts, read_version, versions
from filbert.backend.memory import recall, remember
from filbert.backend.parameters import read_parameters
from filbert.backend.receipts import digest_of, read_receipt
from filbert.backend.tensors import BASE_MARGIN, FLOATS
from filbert.errors import ConfigError, FilbertError
from filbert.model import Model
from filbert.model.category_pairs import as_declared, taking_codes
from filbert.model.untyped_rows import require_dtypes, untyped

logger = logging.getLogger("filbert")

VersionReader = Callable[[Mapping[str, Any], Path], Model]


@dataclass(frozen=True)
class Stored:
    """A version as the server reads it."""

    folder: Path
    config: Mapping[str, Any]
    model: Model


def read_stored(stated: Mapping[str, Any], folder: Path, version: Path, read: VersionReader = read_version) -> Stored:
    config = as_answered(stated, folder, version)
    model = read(config, version)
    if not declares_records(config.get("input", ())):
        model = taking_codes(model)
    elif predates_receipts(folder, version) and not read_receipt(find_model_file(config, version)):
        model = as_declared(model)
    if needs_no_dtypes(config, model) and (read_parameters(config).like_fil or not _has_halves(model)):
        return Stored(version, config, model)
    require_dtypes(model)
    return Stored(version, config, untyped(model))


def needs_no_dtypes(config: Mapping[str, Any], model: Model) -> bool:
    """A bare forest is given a float32 matrix as it comes, as FIL gives it."""
    types = [declared.get("data_type") for declared in config.get("input", ()) if declared.get("name") != BASE_MARGIN]
    return types == [FLOATS[0]] and not model.members and model.features.derivation is None


def _has_halves(model: Model) -> bool:
    """Only these does a cast change, coming from float32."""
    return any(dtype is not None and dtype.name == "float16" for dtype in model.features.dtypes or ())


def predecessor(
    stated: Mapping[str, Any], folder: Path, numbers: Iterable[int], read: VersionReader = read_version
) -> Stored | None:
    """Of these versions, the newest that is known to have had clients, or else the newest.

    A damaged one has answered no client, and is a good reason to add the next.
    """
    candidates = [folder / str(number) for number in sorted(numbers, reverse=True)]
    for wanted in True, False:
        for version in candidates:
            if _has_had_clients(stated, version) == wanted:
                try:
                    return read_stored(stated, folder, version, read)
                except FilbertError as error:
                    logger.warning("not comparing with version %s: %s", version.name, error)
    return None


def misreadings(before: Stored, after: Stored) -> list[str]:
    inputs = after.config.get("input", ())
    columns = {declared.get("name", "") for declared in inputs} if declares_records(inputs) else None
    return [*breaking_changes(before.model, after.model, columns), *_in_fils_habits(before, after)]


def check_succession(stated: Mapping[str, Any], after: Stored, read: VersionReader = read_version) -> None:
    """Raises if the version would misread clients that an earlier one is known to have had."""
    folder, number = after.folder.parent, int(after.folder.name)
    earlier = [each for each in versions(folder) if each < number]
    if not earlier or _has_had_clients(stated, after.folder):
        return
    before = predecessor(stated, folder, earlier, read)
    if before is None or not _still_fits(before):
        return
    if not (changes := [*misreadings(before, after), *lost_guards(before.model, after.model)]):
        return
    fault = (
        f"clients of version {before.folder.name} would be answered wrongly by version {number}: {'; '.join(changes)}"
    )
    if _has_had_clients(stated, before.folder):
        raise ConfigError(
            f"{fault}. Take {after.folder} out of the repository; if its clients change with it, "
            "put it back with filbert add --force"
        )
    logger.warning("any %s", fault)


def note_served(version: Stored) -> None:
    """Only the newest, since those after it were there before this server knew of any clients."""
    if int(version.folder.name) == max(versions(version.folder.parent), default=0):
        remember(_identity(find_model_file(version.config, version.folder)), "yes", past_restarts=True)


def newest_digests(config: Mapping[str, Any], folder: Path, numbers: Iterable[int], count: int) -> list[str]:
    digests: list[str] = []
    for number in sorted(numbers, reverse=True):
        with suppress(FilbertError, OSError):
            digests.append(digest_of(find_model_file(config, folder / str(number))))
        if len(digests) == count:
            break
    return digests


def _still_fits(before: Stored) -> bool:
    """If not, the config has been rewritten for the new version, and Triton holds every client to that."""
    try:
        complete_config(before.config, before.model)
    except ConfigError:
        return False
    return True


def _in_fils_habits(before: Stored, after: Stored) -> Iterator[str]:
    old, new = read_parameters(before.config), read_parameters(after.config)
    if old.like_fil != new.like_fil:
        yield "FIL would load only one of the two, so their shapes differ until the parameter like_fil is set"
    elif new.is_classifier and not new.predict_proba and new.threshold not in (None, 0.5):
        was, now = old.threshold_for(before.model.answers), new.threshold_for(after.model.answers)
        if was != now:
            yield f"FIL ignores threshold for two output columns, which {'this' if now is None else 'that'} one has"


def _has_had_clients(stated: Mapping[str, Any], version: Path) -> bool:
    with suppress(FilbertError, OSError):
        config = as_answered(stated, version.parent, version)
        if recall(_identity(file := find_model_file(config, version)), past_restarts=True):
            return True
        if (receipt := read_receipt(file)) is not None:
            earlier = (number for number in versions(version.parent) if number < int(version.name))
            return all(digest in receipt.follows for digest in newest_digests(config, version.parent, earlier, 1))
    return False


def _identity(model_file: Path) -> str:
    return f"served {model_file.resolve()} {model_file.stat().st_ctime_ns}"
