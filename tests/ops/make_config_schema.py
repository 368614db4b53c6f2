"""Writes src/filbert/backend/schema: Triton's schema for model configs, as protobuf's compiler describes it.

It is NVIDIA's, under the licence that is written beside it. filbert carries it because `tritonclient`, which it comes
from, would downgrade protobuf and ml-dtypes in a user's environment. Run this after locking a newer `tritonclient`:

    .venv/bin/python tests/ops/make_config_schema.py
"""

from importlib.metadata import files
from pathlib import Path

from tritonclient.grpc import model_config_pb2

FOLDER = Path(__file__).parents[2] / "src" / "filbert" / "backend" / "schema"

if __name__ == "__main__":
    (FOLDER / "model_config.binpb").write_bytes(model_config_pb2.DESCRIPTOR.serialized_pb)
    licence = next(file for file in files("tritonclient") if file.name.startswith("LICENSE"))
    (FOLDER / "LICENSE").write_text(licence.read_text())
