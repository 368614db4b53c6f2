"""Which of a config's instance groups an instance belongs to, and what follows for it.

When only `instance_group` changes, Triton starts the new instances before it updates the config that they can read.
It also shows KIND_AUTO as the kind that it chose. So the config's file is asked too.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Slot(NamedTuple):
    """What Triton tells a backend of an instance."""

    name: str
    kind: str
    """CPU, GPU or MODEL, which leaves the choice to the backend."""
    device: int = 0


@dataclass(frozen=True)
class Placement:
    kind: str
    device: int = 0
    demands_gpu: bool = False
    """Triton turns KIND_AUTO into GPU wherever it sees a card, whether or not CuPy is there to drive it."""
    sharers: int = 1
    """How many instances share the cores. Those on a GPU need one to feed it."""


def placement_of(slot: Slot, received: Mapping[str, Any], filed: Mapping[str, Any] | None) -> Placement:
    """`filed` is the repository's config, if that agrees with the received one in all but its instances."""
    model = received.get("name", "")
    shown = [each for each, _ in _slots(received, model, ())]
    if filed is not None and (slot not in shown or gives_instances(filed, shown)):
        kinds = dict(_slots(filed, model, _cards([*shown, slot])))
        if slot in kinds:
            return Placement(slot.kind, slot.device, kinds[slot] == "KIND_GPU", len(kinds))
    # The groups came through the load API. There, a stated one that lands on a card is taken to have asked for it.
    number = int(slot.name.rpartition("_")[2])
    is_stated = slot.name != f"{model}_{number}"
    return Placement(slot.kind, slot.device, slot.kind == "GPU" and is_stated, max(len(shown), number + 1))


def gives_instances(config: Mapping[str, Any], slots: Collection[Slot]) -> bool:
    """Names do not count, since an instance that Triton keeps through a change keeps its old one."""
    given = Counter((slot.kind, slot.device) for slot, _ in _slots(config, "", _cards(slots)))
    return given == Counter((slot.kind, slot.device) for slot in slots)


def _cards(slots: Collection[Slot]) -> set[int]:
    return {slot.device for slot in slots if slot.kind == "GPU"}


def _slots(config: Mapping[str, Any], model: str, cards: Collection[int]) -> Iterator[tuple[Slot, str]]:
    """The instances that Triton starts on a machine with those cards, each with the kind that its group states."""
    for place, group in enumerate(config.get("instance_group") or [{"name": model}]):
        stated, name = group.get("kind", "KIND_AUTO"), group.get("name", f"{model}_{place}")
        devices = group.get("gpus") or cards
        kind = stated.removeprefix("KIND_")
        if kind == "AUTO":
            kind = "GPU" if cards and set(devices) <= set(cards) else "CPU"
        for number in range(max(1, int(group.get("count", 1)))):
            for device in (devices or [0]) if kind == "GPU" else [0]:
                yield Slot(f"{name}_{number}", kind, device), stated
