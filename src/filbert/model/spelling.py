"""How a training library rewrites the names of columns, so that a caller's names can be matched to the model's."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Spelling:
    """It is false for a library that keeps names as they were."""

    replacements: tuple[tuple[str, str], ...] = ()
    made_up_prefix: str = ""
    """What it puts before the number of a column that has no name."""

    def __bool__(self) -> bool:
        return bool(self.replacements or self.made_up_prefix)

    def __or__(self, other: "Spelling") -> "Spelling":
        """The one in which the names of two models can be compared."""
        return Spelling(self.replacements + other.replacements)

    def of(self, name: str) -> str:
        for old, new in self.replacements:
            name = name.replace(old, new)
        return name


def loosely(name: str) -> str:
    """The same under any library's spelling, for a name whose own is not known."""
    return re.sub(r"\W", "_", name)
