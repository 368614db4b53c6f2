"""LightGBM's text format: a header, a block for each tree, and a trailer."""

import json
import re

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model import Answers, Features, Task
from filbert.model.assembly import NodeTable, check_dimensions, require
from filbert.model.ensemble import Reading
from filbert.model.links import Link
from filbert.model.spelling import Spelling
from filbert.readers.checks import check_lengths
from filbert.readers.draft import Draft, default_classes, even_rounds, summed
from filbert.readers.lightgbm.categories import read_categories
from filbert.readers.lightgbm.trees import Fields, node_table, read_fields

_END_OF_TREES = b"\nend of trees"
_PANDAS = b"pandas_categorical:"
_LAST_LINES = (_END_OF_TREES, b"\nend of parameters", b"\nend of parser")
_PLAIN = ("regression", "regression_l1", "huber", "fair", "quantile", "mape", "lambdarank", "rank_xendcg", "custom")
_OBJECTIVES = {
    **dict.fromkeys(_PLAIN, (Link.IDENTITY, Task.REGRESSION)),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), (Link.EXP, Task.REGRESSION)),
    **dict.fromkeys(("cross_entropy", "xentropy"), (Link.SIGMOID, Task.REGRESSION)),
    **dict.fromkeys(("cross_entropy_lambda", "xentlambda"), (Link.SOFTPLUS, Task.REGRESSION)),
    "binary": (Link.SIGMOID, Task.BINARY),
    "multiclass": (Link.SOFTMAX, Task.MULTICLASS),
    "multiclassova": (Link.SIGMOID, Task.MULTICLASS),
}


def read_text(data: bytes) -> Draft:
    header, blocks, trailer = _sections(data.replace(b"\r\n", b"\n"))
    n_features, n_outputs = (
        int(header[b"max_feature_idx"]) + 1,
        int(header.get(b"num_tree_per_iteration", header[b"num_class"])),
    )
    check_dimensions(n_features, n_outputs)
    require(int(header[b"num_class"]) == n_outputs, "its classes and its trees per round differ in number")
    round_ends = even_rounds(len(blocks), n_outputs)
    require(round_ends is not None, f"its {len(blocks)} trees do not make whole rounds of {n_outputs}")
    link, link_scale, task = _objective(header.get(b"objective", b"custom").decode(), n_outputs)

    names = tuple(name.decode(errors="replace") for name in header[b"feature_names"].split(b" "))
    require(len(names) == n_features, f"it has {len(names)} feature names for {n_features} features")
    is_named = any(name != f"Column_{place}" for place, name in enumerate(names))
    table = node_table(blocks, n_features, n_outputs)
    return Draft(
        "LightGBM",
        _features(names if is_named else None, header, trailer, table, n_features),
        table,
        summed(np.zeros(n_outputs), link, link_scale),
        Answers(n_outputs, task, default_classes(task, n_outputs)),
        round_ends,
        averaged=b"average_output" in header,
    )


def _sections(data: bytes) -> tuple[Fields, list[bytes], bytes]:
    end = _end_of_trees(data)
    trailer = data[end:].rstrip(b" \n\0")
    head, *blocks = data[:end].split(b"\nTree=")
    header = read_fields(head)
    require(
        trailer.endswith(_LAST_LINES) or _PANDAS in trailer or header.get(b"version", b"v2") == b"v2",
        "it is cut short after its trees",
    )
    for number, block in enumerate(blocks):
        require(block.startswith(b"%d\n" % number), f"tree {number} is missing or out of place")
    if b"tree_sizes" in header:
        sizes = np.array(header[b"tree_sizes"].split(), np.int64)
        require(len(sizes) == len(blocks), f"it has {len(blocks)} of its {len(sizes)} trees")
        check_lengths([len(b"\nTree=") + len(block) for block in blocks], sizes, "its text")
    # The header's own words may be damaged too, but the parameters repeat the two that change an answer.
    is_forest = b"\n[boosting: rf]" in trailer
    require(b"average_output" in header or not is_forest, "it is a random forest without the line 'average_output'")
    stated = re.search(rb"\n\[objective: (\w+)\]", trailer)
    is_built_in = stated is not None and stated[1] != b"custom" and stated[1].decode() in _OBJECTIVES
    require(b"objective" in header or not is_built_in, "the line that names its objective is missing")
    return header, blocks, trailer


def _end_of_trees(data: bytes) -> int:
    if (end := data.find(_END_OF_TREES)) >= 0:
        return end
    # Early releases of LightGBM 2 write no such line. Their files are whole if the importances follow, or else if
    # they state the sizes of their trees, which are then checked.
    first_tree = data.find(b"\nTree=")
    header = read_fields(data[: max(0, first_tree)])
    fault = "it is cut short: the line 'end of trees' is missing"
    require(first_tree >= 0 and header.get(b"version", b"v2") == b"v2", fault)
    if b"tree_sizes" in header:
        end = first_tree + sum(map(int, header[b"tree_sizes"].split()))
    else:
        end = data.find(b"\nfeature importances:")
    require(first_tree < end < len(data), fault)
    return end


def _objective(line: str, n_outputs: int) -> tuple[Link, float, Task]:
    name, *words = line.split()
    if name not in _OBJECTIVES:
        raise UnsupportedModelError(f"the LightGBM objective {name!r:.80} is not supported")
    link, task = _OBJECTIVES[name]
    options = {key: value for key, _, value in (word.partition(":") for word in words)}
    if unknown := options.keys() - {"sqrt", "sigmoid", "num_class"}:
        raise UnsupportedModelError(f"the option {min(unknown)!r:.80} of the objective {name!r} is not supported")
    require(
        int(options.get("num_class", 1)) == n_outputs or name == "custom",
        f"the objective {line!r:.80} does not fit {n_outputs} outputs",
    )
    if "sqrt" in options and link is Link.IDENTITY and name != "huber":
        link = Link.SIGNED_SQUARE
    return link, float(options["sigmoid"]) if name in ("binary", "multiclassova") else 1.0, task


def _features(names: tuple[str, ...] | None, header: Fields, trailer: bytes, table: NodeTable, count: int) -> Features:
    _, is_from_python, text = trailer.rpartition(b"\n" + _PANDAS)
    lists = json.loads(text.partition(b"\n")[0]) if is_from_python else None
    categories = read_categories(lists, header, trailer, table) if lists else None
    return Features(
        count,
        # A category is truncated toward zero first, so only -1 and below are negative.
        Reading(category_floor=float(np.nextafter(-1, 0))),
        names,
        integers_as_float32=True,
        stored_cells_skip_zero_band=True,
        spelling=Spelling(((" ", "_"),), made_up_prefix="Column_"),
        takes_pandas_codes=bool(is_from_python) and lists is None,
        pairs_categories_in_order=True,
        categories=categories,
    )
