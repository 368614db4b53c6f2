"""Notices that a card's CUDA context is lost, which any model on the card can cause and only a new process mends."""

import ctypes
import logging
import threading
import time

from filbert.backend import roll_call
from filbert.engines.protocol import Device
from filbert.process.first_use import Prepared

logger = logging.getLogger("filbert")

ASK_SECONDS = 0.5


def _start_watching(card: Device) -> ctypes.c_bool:
    is_lost = ctypes.c_bool()

    def watch() -> None:
        # Twice, since only an error that stays means that the context is lost.
        while not (card.fault() and (fault := card.fault())):
            time.sleep(ASK_SECONDS)
        is_lost.value = True
        logger.error("%s", reason := f"the CUDA context of GPU {card.id} is lost ({fault})")
        roll_call.report_lost_card(reason)

    threading.Thread(target=watch, name="filbert-card-watch", daemon=True).start()
    return is_lost


LOSS_FLAGS = Prepared(_start_watching)
"""For each card, a flag that is set once it is lost. The native host reads it without the GIL."""
