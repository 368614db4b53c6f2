"""Steps in a sidecar. Whatever is read back is checked, so that no operation can fail or index out of bounds."""

from dataclasses import asdict
from typing import Any

import numpy as np

from filbert.model.assembly import check_dimensions, require
from filbert.model.categories import CategoryRule
from filbert.model.formulas.moments import ZONES
from filbert.model.steps.dtypes import FIXED, RULES, Promotion
from filbert.model.steps.frame_traits import OF_COLUMN, OF_FRAME, FrameTrait
from filbert.model.steps.operations import SIZES, Operation
from filbert.model.steps.recipes import CodedInput, Recipe, Steps
from filbert.readers.codecs import SCALARS, decode_dtypes, encode_dtypes, items, pack, typed, unpack
from filbert.readers.scikit_learn.steps.formula_storage import decode_formulas, encode_formulas

Document = dict[str, Any]
_OPTIONS = {"dtype": int, "rounds_numbers": bool, "skips_absent": bool, "step": str}
_INPUT_LISTS = ("spare_categories", "refuse_none", "spelt")
"""Version 2 has none of them."""


def encode_steps(steps: Steps) -> Document:
    places: dict[Operation, int] = {}

    def encode_recipes(recipes: dict[int, Recipe]) -> list[Document]:
        return [
            {
                "feature": feature,
                "input": place,
                "operations": [places.setdefault(op, len(places)) for op in operations],
            }
            for feature, (place, operations) in recipes.items()
        ]

    return {
        "n_inputs": steps.n_inputs,
        "needed": list(steps.needed),
        "coded": [{"input": place, **vars(coded), "rule": asdict(coded.rule)} for place, coded in steps.coded.items()],
        "promotions": [promotion._asdict() for promotion in steps.promotions],
        "recipes": encode_recipes(steps.recipes),
        "sparse_recipes": None if steps.sparse_recipes is None else encode_recipes(steps.sparse_recipes),
        "operations": [_encode_operation(operation) for operation in places],
        **{name: list(getattr(steps, name)) for name in _INPUT_LISTS},
        "formulas": steps.formulas and encode_formulas(steps.formulas),
        "dtypes": steps.dtypes and encode_dtypes(steps.dtypes),
        "frame_traits": [trait._asdict() for trait in steps.frame_traits],
    }


def _encode_operation(operation: Operation) -> Document:
    options = {name: value for name in _OPTIONS if (value := getattr(operation, name)) != getattr(Operation, name)}
    # As text, since JSON has no NaN.
    numbers = [repr(float(number)) for number in operation.numbers]
    return {"kind": operation.kind, "numbers": numbers, "arrays": list(map(pack, operation.arrays)), **options}


def decode_steps(stored: Document) -> Steps:
    n_inputs = typed(stored["n_inputs"], int)
    check_dimensions(n_inputs, 1)
    needed = items(stored["needed"], int)
    require(_ascend(needed, n_inputs), "its needed inputs are out of order")
    formulas = decode_formulas(stored["formulas"]) if stored.get("formulas") else None
    dtypes: Any = formulas and decode_dtypes(stored["dtypes"])
    require(not formulas or (formulas.n_inputs == len(dtypes) == n_inputs), "its formulas do not fit its inputs")
    width = formulas.n_features if formulas else n_inputs
    promotions = tuple(
        Promotion(typed(one["rule"], str), items(one["of"], int)) for one in items(stored["promotions"], dict)
    )
    for number, (rule, of) in enumerate(promotions, width):
        require(
            rule in (RULES if of else FIXED) and _ascend(of, number), f"the dtype {rule!r:.40} cannot be worked out"
        )
    coded = {typed(one["input"], int): _decode_coded(one) for one in items(stored["coded"], dict)}
    is_needed = range(width) if formulas else set(needed)
    require(coded.keys() <= set(needed), "its categories do not fit its inputs")
    operations = dict(enumerate(_decode_operation(one, width + len(promotions)) for one in stored["operations"]))

    def decode_recipes(listed: Any) -> dict[int, Recipe]:
        recipes = {}
        for one in items(listed, dict):
            recipe = Recipe(typed(one["input"], int), tuple(operations[at] for at in items(one["operations"], int)))
            require(recipe.input in is_needed, "a feature is made from an input that it does not take")
            _check_tables(recipe, None if formulas else coded.get(recipe.input))
            recipes[typed(one["feature"], int)] = recipe
        return recipes

    sparse = None if stored["sparse_recipes"] is None else decode_recipes(stored["sparse_recipes"])
    lists: dict[str, Any] = {name: items(stored.get(name, []), int) for name in _INPUT_LISTS}
    require(all(_ascend(places, n_inputs) for places in lists.values()), "it lists inputs that it does not have")
    lists["frame_traits"] = tuple(_decode_trait(one, n_inputs) for one in items(stored.get("frame_traits", []), dict))
    recipes = decode_recipes(stored["recipes"])
    return Steps(n_inputs, needed, coded, promotions, recipes, sparse, formulas=formulas, dtypes=dtypes, **lists)


def _ascend(numbers: tuple[int, ...], stop: int) -> bool:
    return all(low < high for low, high in zip((-1, *numbers), (*numbers, stop), strict=True))


def _decode_trait(stored: Document, n_inputs: int) -> FrameTrait:
    trait = FrameTrait(typed(stored["kind"], str), typed(stored["input"], int), typed(stored["value"], str))
    require(trait.kind in OF_FRAME | OF_COLUMN and 0 <= trait.input < n_inputs, "it lists an unknown trait of frames")
    return trait


def _decode_coded(stored: Document) -> CodedInput:
    known, stays_number = items(stored["known"], *SCALARS), typed(stored["stays_number"], bool)
    require(len(set(known)) == len(known) and all(value == value for value in known), "a category is repeated or NaN")
    require(not stays_number or all(isinstance(value, int | float) for value in known), "a category is not a number")
    rule = CategoryRule(
        **{name: typed(stored["rule"].get(name, usual), type(usual)) for name, usual in asdict(CategoryRule()).items()}
    )
    require(stored.get("zone") in (None, *ZONES), "its dates have no known kind of time zone")
    return CodedInput(known, rule, stays_number, typed(stored["coded_as"], int, type(None)), stored.get("zone"))


def _decode_operation(stored: Document, n_dtypes: int) -> Operation:
    options = {name: typed(stored[name], kind) for name, kind in _OPTIONS.items() if name in stored}
    numbers, arrays = (
        tuple(map(float, items(stored["numbers"], str))),
        tuple(map(unpack, typed(stored["arrays"], list))),
    )
    kind = typed(stored["kind"], str)
    require(SIZES.get(kind) == (len(numbers), len(arrays)), f"{kind!r:.40} is no operation, or lacks its numbers")
    require(0 <= options.get("dtype", 0) < n_dtypes, "an operation's dtype is not listed")
    if kind in ("look up", "stairs"):
        for keys, values in zip(arrays[::2], arrays[1::2], strict=True):
            require(0 < len(values) == len(keys) + (kind == "stairs"), "an operation's arrays differ in length")
    if kind != "table":
        require(
            all(np.array_equal(keys, np.sort(keys), equal_nan=True) for keys in arrays[::2]),
            "its cuts are not in order",
        )
    return Operation(kind, numbers, arrays, **options)


def _check_tables(recipe: Recipe, coded: CodedInput | None) -> None:
    """A place in a list of categories goes into a table, and nothing else does."""
    sizes = [len(op.arrays[0]) if op.kind == "table" else None for op in recipe.operations]
    is_listed = coded is not None and not coded.stays_number and coded.coded_as is None
    expected = [len(coded.known) + 2] if coded and is_listed else []
    require(sizes == expected + [None] * (len(sizes) - len(expected)), "a table does not fit its input's categories")
