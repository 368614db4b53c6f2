"""A pytest plugin that keeps the first, the middle and the last case of each test."""

from itertools import groupby


def pytest_collection_modifyitems(config, items):
    kept = []
    for _, group in groupby(items, lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        kept += dict.fromkeys([cases[0], cases[len(cases) // 2], cases[-1]])
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept
