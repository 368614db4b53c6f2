"""Which of an instance's batches and requests belong in its tally."""

from collections.abc import Iterable, Mapping
from typing import Any

from filbert.backend.batcher import Batcher, Outcome, SoundRequest


def count_warm_ups(config: Mapping[str, Any]) -> int:
    """Triton's made-up samples look like any request. But they are each instance's first batches, and this many."""
    samples = [sample for sample in config.get("model_warmup", ()) if int(sample.get("batch_size", 0))]
    return sum(max(1, int(sample.get("count", 1))) for sample in samples)


def leave_out_lost(batcher: Batcher, batch: Iterable[tuple[SoundRequest | Exception, Outcome, bool]]) -> None:
    """Takes the answers that will reach no client out of a batch's counts. Each request says whether its own will."""
    if (tally := batcher.tally) is None:
        return
    unseen, kept, lost = tally.take_back(), [], []
    for request, outcome, arrives in batch:
        if isinstance(request, SoundRequest) and not isinstance(outcome, Exception):
            if arrives:
                kept.append((request.rows, outcome.get(batcher.output_names[0])))
            else:
                lost.append(request)
    if unseen and kept:
        # Unseen cells were counted for the batch as a whole.
        batcher.answer(lost)
        unseen -= tally.take_back()
        tally.add_unseen(unseen)
    for rows, scores in kept:
        tally.add(rows, None if scores is None or not len(rows) else scores.reshape(len(rows), -1))
