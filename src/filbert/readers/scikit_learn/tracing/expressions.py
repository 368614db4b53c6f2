"""The texts that `eval` and `query` take."""

import ast
import operator
import re
from functools import reduce
from itertools import pairwise
from typing import Any

from filbert.readers.scikit_learn.tracing.calls import MACROS
from filbert.readers.scikit_learn.tracing.journal import Untraceable
from filbert.readers.scikit_learn.tracing.stand_ins import StandIn

_OPERATORS = {
    **{"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod", "Pow": "pow"},
    **{"Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Eq": "eq", "NotEq": "ne", "And": "and_", "Or": "or_"},
    **{"USub": "neg", "UAdd": "pos", "Not": "invert", "Invert": "invert"},
}
_WORDS = {"&": " and ", "|": " or "}
"""pandas lets these bind as loosely as the words do."""


def _evaluated(rows: StandIn, expr: str, inplace: bool = False) -> Any:
    rows, made = rows if inplace else rows.duplicate(), None
    for line in filter(None, map(str.strip, expr.splitlines())):
        try:
            [statement] = ast.parse(re.sub("'.*?'|\".*?\"|[&|]", lambda own: _WORDS.get(own[0], own[0]), line)).body
        except (SyntaxError, ValueError):
            raise _fault() from None
        match statement:
            case ast.Assign([ast.Name(label)], value):
                made = MACROS["operator.setitem"](rows, label, _value_of(value, rows)) or rows
            case ast.Expr(value):
                made = _value_of(value, rows)
            case _:
                raise _fault()
    return None if inplace else made


def _value_of(node: ast.AST, rows: StandIn) -> Any:
    match node:
        case ast.Name(label) if label in rows.real.columns:
            return rows[label]
        case ast.Constant(value):
            return value
        case ast.UnaryOp(sign, operand):
            return _operator(sign)(_value_of(operand, rows))
        case ast.BinOp(left, sign, right):
            return _operator(sign)(_value_of(left, rows), _value_of(right, rows))
        case ast.BoolOp(sign, values):
            return reduce(_operator(sign), [_value_of(each, rows) for each in values])
        case ast.Compare(left, signs, others):
            pairs = pairwise(_value_of(each, rows) for each in (left, *others))
            return reduce(operator.and_, [_operator(sign)(*pair) for sign, pair in zip(signs, pairs, strict=True)])
    raise _fault()


def _operator(sign: ast.AST) -> Any:
    if type(sign).__name__ not in _OPERATORS:
        raise _fault()
    return getattr(operator, _OPERATORS[type(sign).__name__])


def _fault() -> Untraceable:
    return Untraceable("eval and query are compiled only for arithmetic, comparisons and logic on columns")


MACROS |= {".eval": _evaluated, ".query": lambda rows, expr: rows[_evaluated(rows, expr)]}
