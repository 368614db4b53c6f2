"""Following a function gives what calling it gives, in each release of Python. PYTEST_DONT_REWRITE"""

import contextlib
import functools
from dataclasses import dataclass

import pytest

from filbert.readers.scikit_learn.tracing.calls import call
from filbert.readers.scikit_learn.tracing.functions import tracing

SCALE = 3


def operators(x):
    y = [x + 1, x - 1, x * 2, x / 2, x // 2, x % 2, x**2, -x, +x, ~x, x & 6, x | 1, x ^ 3, x << 1, x >> 1, not x]
    y += [1 < x <= 5, x == 3 or (x != 4 and x), x is None, x is not None, x in (1, 3), x not in {2, 4}]
    x += SCALE
    x *= 2
    return y, x, (x if x > 9 else None), y[1:3], y[::2], y[-1]


def containers(x):
    first, *middle, last = range(x + 2)
    (a, b), table = (first, last), {"a": 1, **{"b": x}, x: [*middle, 0]}
    table["c"], a, b = {*middle, 9}, b, a
    del table["a"]
    middle[1:] = [7]
    return a, b, table, (*middle, 1), {"p": x, "q": 2}


def comprehensions(x):
    squares = [n * n + x for n in range(5) if n != x]
    pairs = {n: [m for m in range(n)] for n in squares[:2]}  # noqa: C416
    return squares, pairs, {n % 2 for n in squares}, sum(n + x for n in squares), any(n > x for n in squares)


def loops(x):
    seen = []
    for n in range(10):
        if n == x:
            continue
        if n > 6:
            break
        seen.append(n)
    else:
        seen.append("never")
    while (x := x - 1) > 0:
        seen.append(x)
    return seen


def errors(x):
    log = []
    for divisor in 0, 1, "a":
        try:
            try:
                log.append(x / divisor)
            except ZeroDivisionError as error:
                log.append(type(error))
                raise
            else:
                assert x > 99, "small"
            finally:
                log.append("finally")
        except (ArithmeticError, TypeError):
            log.append("outer")
        except AssertionError:
            log.append("asserted")
    with contextlib.suppress(KeyError), contextlib.nullcontext(5) as five:
        log.append(five)
        raise KeyError from None
    return log


def functions(x):
    total = 0

    def add(a, b=2, *rest, c=3, **named) -> int:
        return a + b + c + x + total + sum(rest) + len(named)

    def counted():
        yield x
        yield x + 1

    total = 1
    from math import floor

    calls = add(1), add(1, c=5), add(*[1, 2, 3], **{"d": 1}), functools.partial(add, 4)(c=0)
    return calls, [*counted()], sorted([3, 1], key=lambda n: -n), list(map(add, [1])), floor(2.5)


def texts(x):
    return f"{x} {x!r:>4} {x / 3:.{x}f} {'é'!a}", "%d-%s" % (x, x), "-".join(str(n) for n in range(x))  # noqa: UP031


@dataclass
class Base:
    factor: int

    def apply(self, x):
        return x * self.factor


class Derived(Base):
    def __init__(self):
        super().__init__(2)

    @property
    def offset(self):
        return self.factor + 1

    @staticmethod
    @functools.cache
    def one():
        return 1

    def __call__(self, x):
        return super().apply(x) + self.offset + self.one() + (lambda: self.factor)()


def classes(x):
    return Derived()(x)


@pytest.mark.parametrize("function", [operators, containers, comprehensions, loops, errors, functions, texts, classes])
@pytest.mark.parametrize("x", [0, 3])
def test_following_is_calling(function, x):
    with tracing("the step") as journal:
        followed = call(function, x)
    assert followed == function(x)
    assert journal.n_instructions > 10
