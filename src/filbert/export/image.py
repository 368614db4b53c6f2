"""A model's file, which is the memory that its plans take, with offsets in place of addresses.

It has a header, then each table once, and then the places of all pointers, to which `native/model.c` adds the address
that it read the file to. A pointer to a kernel points to the kernel's name until then.
"""

import struct
from collections.abc import Sequence

import numpy as np

from filbert.engines.cpu.plans import CACHE_LINE, Address, address_of, round_up

_HEADER = struct.Struct("=8sQq40s4q")


def image_of(contents: Sequence[Address], build: bytes) -> bytearray:
    image, pointers, kernels = bytearray(2 * CACHE_LINE), [_HEADER.size - 8], list[int]()
    placed: dict[int, int] = {}
    alike: dict[tuple[bytes, tuple[int, ...]], int] = {}

    def append(table: bytes) -> int:
        """With a spare line after it, as `aligned_zeros` leaves."""
        start = len(image)
        image.extend(table.ljust(round_up(len(table), CACHE_LINE) + CACHE_LINE, b"\0"))
        return start

    def place(address: Address) -> int:
        target, links = address.target, getattr(address, "links", {})
        if id(target) not in placed:
            if links:
                words = np.array(target).ravel()
                words[list(links)] = list(map(place, links.values()))
            table = target.encode() if isinstance(target, str) else (words if links else target).tobytes()
            # Questions and instruction sets share most of their tables.
            if (key := (table, tuple(links))) not in alike:
                alike[key] = start = append(table)
                for at, link in links.items():
                    (kernels if isinstance(link.target, str) else pointers).append(start + 8 * at)
            placed[id(target)] = alike[key]
        return placed[id(target)]

    root = place(address_of([*contents, 0], np.int64))
    places_at = append(np.array(kernels + pointers, np.int64).tobytes())
    facts = len(image), build.hex().encode(), len(kernels + pointers), len(kernels), places_at, root
    _HEADER.pack_into(image, 0, b"filbert", 0, *facts)
    _HEADER.pack_into(image, 0, b"filbert", _checksum(image), *facts)
    return image


def _checksum(image: bytearray) -> int:
    """Of all that follows it. Each word is mixed with its place, one to one, so no change to one word goes unseen."""
    words = np.frombuffer(image, np.uint64)
    words = words + np.arange(len(words), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ words >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return int((words ^ words >> np.uint64(29))[2:].sum())
