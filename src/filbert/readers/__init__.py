"""Readers turn each library's files and objects into a Model."""

from pathlib import Path
from typing import Any, Literal

from filbert.model import Model


def read_model(
    source: Any, *, iteration_limit: int | Literal["best"] | None = None, missing_value: float | None = None
) -> Model:
    import treelite

    from filbert.readers.from_treelite import convert

    if isinstance(source, str | Path):
        with Path(source).open("rb") as file:
            head = file.read(4)
        if head == b"tree":
            source = treelite.frontend.load_lightgbm_model(source)
        elif head[:1] == b"{":
            source = treelite.frontend.load_xgboost_model(source, format_choice="inspect")
        else:
            source = treelite.Model.deserialize(source)
    elif not isinstance(source, treelite.Model):
        source = treelite.sklearn.import_model(source)
    return convert(source)
