"""What `filbert add` leaves in a version's folder: which versions it was added after, and with what options.

A receipt names files by their content, so it says nothing of a version that has been replaced or put behind another.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filbert.readers.sidecar import path_beside

RECEIPT_FILE = ".filbert-receipt"
_FORMAT, _VERSION = "filbert_receipt", 1


@dataclass(frozen=True)
class Receipt:
    sha256: str
    follows: list[str]
    """The digests of the newest versions before it. There are several, since some may be removed."""
    options: dict[str, Any]
    """Those that carry over to the next version."""


def digest_of(model_file: Path) -> str:
    digest = hashlib.sha256(model_file.read_bytes())
    if (sidecar := path_beside(model_file)).is_file():
        digest.update(sidecar.read_bytes())
    return digest.hexdigest()


def write_receipt(model_file: Path, follows: list[str], options: dict[str, Any]) -> None:
    document = {_FORMAT: _VERSION, **asdict(Receipt(digest_of(model_file), follows, options))}
    model_file.with_name(RECEIPT_FILE).write_text(json.dumps(document, indent=1) + "\n", "utf-8")


def read_receipt(model_file: Path) -> Receipt | None:
    """None unless `add` stored this very file."""
    try:
        document = json.loads(model_file.with_name(RECEIPT_FILE).read_bytes())
        receipt = Receipt(document["sha256"], list(document["follows"]), dict(document["options"]))
        return receipt if receipt.sha256 == digest_of(model_file) else None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
