"""Interventional SHAP values by brute force."""

from math import comb

import numpy as np


def by_definition(margin, rows, background, players=None):
    """(rows, outputs, players + 1), for arrays or pandas frames. A player is a list of columns, by default one.

    A coalition is worth the mean margin of the background, once its columns there are replaced by the row's.
    """
    players = [[column] for column in range(rows.shape[1])] if players is None else players
    n, size = len(players), len(background)
    has = np.arange(2**n)[:, None] >> np.arange(n) & 1 == 1
    is_taken = np.zeros((2**n, rows.shape[1]), bool)
    for player, columns in enumerate(players):
        is_taken[:, columns] = has[:, [player]]
    # For each row, coalition, member and column: where its cell lies among the background's and then the rows'.
    source = np.where(is_taken[:, None], size + np.arange(len(rows))[:, None, None, None], np.arange(size)[:, None])
    worth = np.asarray(margin(_blend(background, rows, source.reshape(-1, rows.shape[1]))), np.float64)
    worth = worth.reshape(len(rows), 2**n, size, -1).mean(axis=2)
    values = np.zeros((len(rows), worth.shape[2], n + 1))
    values[..., n] = worth[:, 0]
    for player in range(n):
        for without in np.flatnonzero(~has[:, player]):
            gain = worth[:, without | 1 << player] - worth[:, without]
            values[..., player] += gain / (n * comb(n - 1, has[without].sum()))
    return values


def _blend(background, rows, source):
    if isinstance(rows, np.ndarray):
        return np.take_along_axis(np.concatenate([background, rows]), source, axis=0)
    import pandas as pd

    both = pd.concat([background, rows], ignore_index=True)
    return pd.DataFrame({name: both[name].take(source[:, at]).reset_index(drop=True) for at, name in enumerate(both)})
