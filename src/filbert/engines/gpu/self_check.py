"""Holds the card to a host engine on probe rows, for every launch config in use, before it answers anyone.

A user's card, driver or compiler may be one that these kernels have never met.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.class_rule import ClassRule
from filbert.engines.gpu.card_forests import LEAF_NUMBERS, LEAF_VALUES, CardExplainer, Scorer
from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.launcher import Launch, Wanted, launchers_of
from filbert.engines.numpy import NumpyEngine
from filbert.engines.protocol import MARGIN, VALUE
from filbert.errors import EngineUnusableError
from filbert.model.ensemble import Ensemble
from filbert.model.links import apply_link
from filbert.model.made_up_rows import probe_rows

_MOST_ROWS, _MOST_CELLS = 67, 1 << 19
_SHAP_ROWS = 3
_SHAP_TOLERANCE = {4: 1e-4, 8: 1e-9}


def check_operator(card: Card) -> None:
    """CuPy's own operators need CUDA's headers, which filbert's kernels do not."""
    try:
        cells = np.array([7, -2], np.int32)
        got = card.upload(cells)[card.upload(np.array([1, 0]))].astype(np.float64).get()
    except MemoryError:
        raise
    except Exception as error:  # A missing header or library each raises its own kind.
        raise EngineUnusableError(f"CuPy cannot run its own operators on GPU {card.id}: {error!s:.500}") from error
    _require(card, got == cells[::-1].astype(np.float64), "CuPy's operators")


class ScoreCheck:
    def __init__(self, card: Card, ensemble: Ensemble, dtype: np.dtype[Any]) -> None:
        self._card, self._ensemble, self._dtype = card, ensemble, dtype
        cells_per_row = ensemble.n_trees * ensemble.leaf_width + ensemble.n_features + ensemble.n_outputs
        self._rows = probe_rows(ensemble, min(_MOST_ROWS, 2 + _MOST_CELLS // cells_per_row), dtype)

    def check(self, scorer: Scorer) -> None:
        ensemble, response, rows, dtype = self._ensemble, self._ensemble.response, self._rows, self._dtype
        reference, unit = NumpyEngine(ensemble), float(np.finfo(dtype).eps)
        with np.errstate(all="ignore"):
            leaves, per_tree, margins = (
                reference.leaves(rows),
                reference.per_tree(rows),
                reference.scores(rows, MARGIN, None),
            )
            sizes = np.abs(per_tree).max(axis=2, initial=0).sum(axis=1, dtype=np.float64) + _scale(ensemble)
            slack = (4 * unit + ensemble.n_trees * 2.0**-50) * (sizes[:, None] + np.abs(margins))
            # The terms of a linear leaf may cancel, which no leaf's value shows.
            slack = slack if ensemble.leaves.linear is None else np.maximum(slack, 1e-6 * sizes[:, None])

        for launch in scorer.each_tree.in_use():
            got = self._run(launch, Wanted(LEAF_NUMBERS, leaves.shape[1:], np.int32))[0]
            _require(self._card, got == leaves, "leaves")
        got = self._run(launch, Wanted(LEAF_VALUES, per_tree.shape[1:], dtype))[0]
        _require(self._card, _is_close(got, per_tree, slack.max(axis=1)[:, None, None]), "leaf values")
        for launch in scorer.scores.in_use():
            got = self._run(launch, Wanted(MARGIN, margins.shape[1:], dtype))[0]
            _require(self._card, _is_close(got, margins, slack), f"margins, from the kernel {launch.config.kernel!r}")
        # Against its own margins, which may differ from the host's on the far side of a step.
        values = self._run(launch, Wanted(VALUE, margins.shape[1:], dtype))[0]
        with np.errstate(all="ignore"):
            want = apply_link(response.link, response.link_scale, got)
            largest = np.abs(got).max(axis=1, keepdims=True, where=np.isfinite(got), initial=0)
            slack = (1e-5 + 8 * unit * abs(response.link_scale) * largest) * (1 + np.abs(want))
        _require(self._card, _is_close(values, want, slack) | (np.abs(got) < 1e-30), "values")

    def check_classes(self, scorer: Scorer, question: Wanted, rule: ClassRule, table: NDArray[Any] | None) -> None:
        """Wherever both sides are certain."""
        want, ties = rule.classes(NumpyEngine(self._ensemble).scores(self._rows, MARGIN, None), self._rows, None)
        for launch in {launch.config.kernel: launch for launch in scorer.scores.in_use()}.values():
            got, more_ties = self._run(launch, question)
            agrees = got == (want if table is None else table[np.arange(len(table)), want])
            agrees[ties] = agrees[more_ties] = True
            _require(self._card, agrees, f"classes, from the kernel {launch.config.kernel!r}")

    def _run(self, launch: Launch, question: Wanted) -> tuple[NDArray[Any], NDArray[Any]]:
        return _run(self._card, launch, question, self._rows)


def check_shap(
    card: Card, ensemble: Ensemble, explainer: CardExplainer, question: Wanted, on_host: Callable[[Any], Any]
) -> None:
    rows = probe_rows(ensemble, _SHAP_ROWS, question.dtype)
    want = _by_player(ensemble, on_host(rows))
    slack = _SHAP_TOLERANCE[rows.itemsize] * (np.abs(want) + _scale(ensemble) * np.sqrt(1 + ensemble.n_trees))
    for launch in explainer.shap.in_use():
        got = _by_player(ensemble, _run(card, launch, question, rows)[0])
        _require(card, _is_close(got, want, slack), "SHAP values")


def _by_player(ensemble: Ensemble, values: NDArray[Any]) -> NDArray[Any]:
    """How a player's SHAP value falls among its features depends on an engine's quadrature."""
    if ensemble.players is None:
        return values
    totals = np.zeros_like(values)
    np.add.at(totals.T, np.append(ensemble.players, -1), values.T)
    return totals


def _run(card: Card, launch: Launch, question: Wanted, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    return launchers_of(card).run(lambda _: launch, question, rows, None)


def _scale(ensemble: Ensemble) -> float:
    """The largest leaf, or more than the card flushes to zero."""
    return float(np.fmax.reduce(ensemble.largest_leaves(), initial=1e-25))


def _is_close(got: NDArray[Any], want: NDArray[Any], slack: NDArray[Any]) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        return (got == want) | (np.abs(got - want) <= slack) | (np.isnan(got) & np.isnan(want)) | ~np.isfinite(slack)


def _require(card: Card, agrees: NDArray[np.bool_], what: str) -> None:
    if not agrees.all():
        raise EngineUnusableError(
            f"GPU {card.id} ({card.description}) failed its self-check: it gave other {what} than the host "
            f"for {np.count_nonzero(~agrees.reshape(len(agrees), -1).all(axis=1))} of {len(agrees)} probe rows"
        )
