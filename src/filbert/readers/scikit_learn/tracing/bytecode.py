"""Runs a Python function one instruction at a time.

Stand-ins alone would miss `is`, `in`, f-strings, a dict's look-up and every call of the clock. Here nothing that the
code does goes unseen, nothing is patched, and no source file is needed. An instruction that is not known is refused.
"""

import builtins
import dis
import inspect
import operator
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, takewhile
from types import CellType, CodeType, FunctionType
from typing import Any, Protocol

import numpy as np

from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, HERE, Untraceable, journal
from filbert.readers.scikit_learn.tracing.loops import RowLoop, lists_made, unzipped
from filbert.readers.scikit_learn.tracing.purity import is_logger
from filbert.readers.scikit_learn.tracing.stand_ins import StandIn, Traced

_NULL: Any = object()
_CARRIED = object()
"""What a name holds that an earlier row of a loop may have set."""
_OWN_CLASSES = re.compile(r"StandIn|\b(?:Accessor|Batchwide|LoopIndex|RowLoop|Characters|_Method)\b")
_MOST_INSTRUCTIONS = 5_000_000
_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift", "[]": "getitem"},
    **{"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
}
_UNARY: dict[str, Any] = {
    "UNARY_NEGATIVE": operator.neg,
    "UNARY_POSITIVE": operator.pos,
    "UNARY_INVERT": operator.invert,
}
_UNARY |= {"UNARY_NOT": operator.not_, "LIST_TO_TUPLE": tuple}
_IDLE = ("NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "NOT_TAKEN")
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE")
_STATEMENT_ENDS = ("POP_", "STORE_", "DELETE_", "JUMP", "RAISE", "RERAISE", *_EXITS)
_MOST_DEPTHS = {"LOAD_GLOBAL": 0, "LOAD_ATTR": 2, "LOAD_METHOD": 2}
_LOGGING = ("print", "debug", "info", "warn", "warning", "error", "exception", "critical")
_CONVERSIONS = (None, str, repr, ascii)
_FUNCTION_PARTS = {8: "closure", 4: "annotations", 2: "kwdefaults", 1: "argdefs"}


class Effects(Protocol):
    """What the instructions do to values."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...


def interpret(effects: Effects, function: FunctionType, args: Any, kwargs: dict[str, Any]) -> Any:
    code = function.__code__
    # A decorator may have given the function another's signature.
    plain = FunctionType(code, {}, None, function.__defaults__, function.__closure__)
    plain.__kwdefaults__ = function.__kwdefaults__
    bound = inspect.signature(plain).bind(*args, **kwargs)
    given = set(bound.arguments)
    bound.apply_defaults()
    for name in bound.arguments.keys() - given:
        with journal().changed(lines=[*journal().lines, (code.co_filename, code.co_firstlineno)]):
            journal().watch(bound.signature.parameters[name].default, name)
    names = {(".0" if name == "implicit0" else name): value for name, value in bound.arguments.items()}
    names.update(zip(code.co_freevars, function.__closure__ or (), strict=True))
    frame = _Frame(effects.call, function, names)
    return frame.yielding() if code.co_flags & inspect.CO_GENERATOR else frame.resume()


@lru_cache(1024)
def _listing(code: CodeType) -> tuple[list[dis.Instruction], dict[int, int], list[Any]]:
    instructions = list(dis.get_instructions(code))
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}
    return instructions, places, dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]


def _callee_of(statement: list[dis.Instruction]) -> str:
    """The name of its outermost call, which is the last that is loaded with no argument on the stack."""
    depths = accumulate((dis.stack_effect(each.opcode, each.arg) for each in statement), initial=0)
    loads = (each for each, depth in zip(statement, depths, strict=False) if depth <= _MOST_DEPTHS.get(each.opname, -1))
    return str([None, *(each.argval for each in loads)][-1])


def _is_own(error: BaseException) -> bool:
    """Whether it comes of the stand-ins, so that the real rows would not raise it."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_here = last.filename.startswith(HERE) and last.name not in ("call_plainly", "_flow")
    return (isinstance(error, TypeError) and is_here) or bool(_OWN_CLASSES.search(str(error)))


def _uncarried(value: Any, name: str) -> Any:
    if value is _CARRIED:
        raise Untraceable(f"the loop carries {name!r} over from row to row", BY_BATCH)
    return value


def _content(value: Any) -> Any:
    with suppress(ValueError):
        return value.cell_contents if type(value) is CellType else value


class _Frame:
    def __init__(self, call: Callable[..., Any], function: FunctionType, names: dict[str, Any]) -> None:
        self._call, self._globals, self._code, self._names = call, function.__globals__, function.__code__, names
        self._instructions, self._places, self._handlers = _listing(self._code)
        self._stack: list[Any] = []
        self._keywords: tuple[str, ...] = ()
        self._handled: BaseException | None = None
        self._next, self._has_returned = 0, False

    def yielding(self) -> Iterator[Any]:
        while (value := self.resume()) is not _NULL and not self._has_returned:
            yield value
            self._stack.append(None)

    def resume(self, until: int = -1) -> Any:
        """Until it returns or yields. A loop's body runs `until` that instruction."""
        own, file = journal(), self._code.co_filename
        (lines := own.lines).append((file, self._code.co_firstlineno))
        if not self._next:
            own.followed.setdefault(self._code, own.place)
        own.n_trying += bool(self._handlers)
        try:
            while self._next != until:
                instruction = self._instructions[self._next]
                if until >= 0 and instruction.opname in _EXITS:
                    raise Untraceable("it leaves a loop over the rows early", BY_BATCH)
                self._next += 1
                if instruction.positions and instruction.positions.lineno:
                    lines[-1] = file, instruction.positions.lineno
                if instruction.opname in _EXITS:
                    self._has_returned = instruction.opname != "YIELD_VALUE"
                    return instruction.argval if instruction.opname == "RETURN_CONST" else self._stack.pop()
                own.n_instructions += 1
                if own.n_instructions > _MOST_INSTRUCTIONS:
                    raise Untraceable(f"it takes over {_MOST_INSTRUCTIONS:,} instructions to follow")
                try:
                    self._execute(instruction)
                except (Exception, Untraceable) as error:
                    self._handle(error, instruction.offset)
        finally:
            lines.pop()
            own.n_trying -= bool(self._handlers)

    def _handle(self, error: BaseException, offset: int) -> None:
        handler = next((entry for entry in self._handlers if entry.start <= offset < entry.end), None)
        if not (isinstance(error, Untraceable) or hasattr(error, "traced_lines")) and _is_own(error):
            vars(error)["traced_fault"] = Untraceable("it uses its rows in a way that is not compiled")
        # It counts even if the code catches it.
        if fault := error if isinstance(error, Untraceable) else handler and getattr(error, "traced_fault", None):
            journal().block(fault)
        vars(error).setdefault("traced_lines", list(journal().lines))
        if handler is None:
            raise error
        self._stack[handler.depth :] = [offset] * handler.lasti + [error]
        self._next = self._places[handler.target]

    def _popped(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _execute(self, instruction: dis.Instruction) -> None:
        name = (
            instruction.argrepr.removeprefix("INTRINSIC_") if "INTRINSIC" in instruction.opname else instruction.opname
        )
        name = name.replace("_BORROW", "").replace("_FORWARD", "").replace("_BACKWARD", "")
        name = name.removesuffix("_NO_INTERRUPT").removesuffix("_CHECK")
        count, given = instruction.arg or 0, instruction.argval
        if name in _IDLE:
            return
        if name.startswith(("BINARY", "COMPARE")) and name.endswith("_OP"):
            sign = instruction.argrepr.removeprefix("bool(").removesuffix(")")
            method = _OPERATORS.get(sign) or f"i{_OPERATORS[sign[:-1]]}"
            self._stack.append(self._call(getattr(operator, f"__{method}__"), *self._popped(2)))
            if instruction.argrepr.startswith("bool("):
                self._to_bool()
        elif name == "TO_BOOL":
            self._to_bool()
        elif name in _UNARY:
            self._stack.append(_UNARY[name](self._stack.pop()))
        elif all(
            part(name, count, given) is NotImplemented for part in (self._name, self._value, self._flow, self._invoke)
        ):
            raise Untraceable(
                f"Python {sys.version_info[0]}.{sys.version_info[1]}'s instruction {name} is not followed"
            )

    def _to_bool(self) -> None:
        """A jump asks for itself, if it needs to."""
        if not self._instructions[self._next].opname.startswith(("POP_JUMP", "EXTENDED_ARG")):
            self._stack[-1] = bool(self._stack[-1])

    def _only_logs(self, jump: int) -> bool:
        """Whether both ways from this jump meet again with nothing done but to log."""
        return self._past_logging(jump + 1) == self._past_logging(self._places[self._instructions[jump].argval])

    def _past_logging(self, place: int) -> int:
        while True:
            rest = self._instructions[place:]
            if rest[0].opname in _IDLE:
                place += 1
            elif rest[0].opname in ("JUMP_FORWARD", "JUMP_BACKWARD"):
                place = self._places[rest[0].argval]
            else:
                statement = list(takewhile(lambda each: not each.opname.startswith(_STATEMENT_ENDS), rest))
                if rest[len(statement)].opname != "POP_TOP" or _callee_of(statement) not in _LOGGING:
                    return place
                if not any(map(is_logger, self._owners_in(statement))):
                    return place
                place += len(statement) + 1

    def _owners_in(self, statement: list[dis.Instruction]) -> Iterator[Any]:
        """What each part of the dotted name that it starts with stands for."""
        first, *rest = (each for each in statement if each.opname not in (*_IDLE, "PUSH_NULL"))
        names = vars(builtins) | self._globals if first.opname == "LOAD_GLOBAL" else self._names
        yield (value := _content(names.get(str(first.argval))))
        for each in takewhile(lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), rest):
            yield (value := getattr(value, each.argval, None))

    def _name(self, name: str, count: int, given: Any) -> Any:
        stack, names, call = self._stack, self._names, self._call
        match name:
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(given)
            case "LOAD_FAST" | "LOAD_CLOSURE":
                if names.get(given, _NULL) is _NULL:
                    raise UnboundLocalError(given)
                stack.append(_uncarried(names[given], given))
            case "LOAD_FAST_AND_CLEAR":
                stack.append(names.pop(given, _NULL))
            case "STORE_FAST" | "DELETE_FAST":
                names[given] = stack.pop() if name == "STORE_FAST" else _NULL
            case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST":
                for part, own in zip(name.split("_")[::2], given, strict=True):
                    self._name(f"{part}_FAST", 0, own)
            case "MAKE_CELL":
                names[given] = CellType(names[given]) if given in names else CellType()
                journal().own_cells[id(names[given])] = names[given]
            case "LOAD_DEREF":
                value = _uncarried(names[given].cell_contents, given)
                stack.append(value if id(names[given]) in journal().own_cells else journal().watch(value, given))
            case "STORE_DEREF" | "STORE_GLOBAL":
                if name == "STORE_GLOBAL" or given in self._code.co_freevars:
                    raise Untraceable(f"it changes {given!r}, which outlives the call", BY_BATCH)
                names[given].cell_contents = stack.pop()
            case "LOAD_GLOBAL":
                if (value := self._globals.get(given, getattr(builtins, given, _NULL))) is _NULL:
                    raise NameError(given)
                stack += [_NULL] * (count & 1) + [journal().watch(value, given)]
            case "LOAD_ATTR" | "LOAD_METHOD":
                is_method = name == "LOAD_METHOD" or (sys.version_info >= (3, 12) and count & 1)
                stack[-1:] = [_NULL] * is_method + [call(getattr, stack[-1], given)]
            case "LOAD_SUPER_ATTR":
                stack[-3:] = [_NULL] * (count & 1) + [getattr(super(*stack[-2:]), given)]
            case "STORE_ATTR":
                call(setattr, stack.pop(), given, stack.pop())
            case "IMPORT_NAME":
                level, parts = self._popped(2)
                stack.append(__import__(given, self._globals, None, parts, level))
            case "IMPORT_FROM":
                stack.append(getattr(stack[-1], given))
            case "LOAD_ASSERTION_ERROR" | "LOAD_COMMON_CONSTANT":
                stack.append((AssertionError, NotImplementedError, tuple, all, any)[count])
            case _:
                return NotImplemented

    def _value(self, name: str, count: int, given: Any) -> Any:
        stack, call, popped = self._stack, self._call, self._popped
        match name:
            case "POP_TOP" | "POP_ITER" | "END_FOR":
                popped(-dis.stack_effect(dis.opmap[name]))
            case "PUSH_NULL" | "RETURN_GENERATOR":
                stack.append(_NULL)
            case "COPY":
                stack.append(stack[-count])
            case "SWAP":
                stack[-1], stack[-count] = stack[-count], stack[-1]
            case "BUILD_SLICE":
                stack.append(slice(*popped(count)))
            case "BINARY_SLICE" | "STORE_SLICE":
                stack.append(slice(*popped(2)))
                self._value(name.replace("SLICE", "SUBSCR"), 0, None)
            case "BINARY_SUBSCR":
                stack.append(call(operator.getitem, *popped(2)))
            case "STORE_SUBSCR":
                call(operator.setitem, *popped(2), stack.pop())
            case "DELETE_SUBSCR":
                call(operator.delitem, *popped(2))
            case "IS_OP" | "CONTAINS_OP":
                result = call(operator.is_ if name == "IS_OP" else operator.contains, *popped(2)[::-1])
                stack.append(bool(result) != bool(count))
            case "BUILD_TUPLE" | "BUILD_LIST" | "BUILD_SET":
                stack.append(getattr(builtins, name[6:].lower())(popped(count)))
            case "BUILD_MAP":
                items = popped(2 * count)
                stack.append(dict(zip(items[::2], items[1::2], strict=True)))
            case "BUILD_CONST_KEY_MAP":
                stack.append(dict(zip(stack.pop(), popped(count), strict=True)))
            case "MAP_ADD":
                key, value = popped(2)
                stack[-count][key] = value
            case "LIST_APPEND" | "LIST_EXTEND" | "SET_ADD" | "SET_UPDATE" | "DICT_UPDATE" | "DICT_MERGE":
                value = stack.pop()
                getattr(stack[-count], name.partition("_")[2].lower().replace("merge", "update"))(value)
            case "UNPACK_SEQUENCE" | "UNPACK_EX":
                items, before, after = [*iter(stack.pop())], count & 255 if name == "UNPACK_EX" else count, count >> 8
                if name == "UNPACK_EX" and len(items) >= before + after:
                    items[before : len(items) - after] = [items[before : len(items) - after]]
                elif name == "UNPACK_EX" or len(items) != count:
                    raise ValueError(f"{len(items)} values to unpack, and not {count}")
                stack += items[::-1]
            case "CONVERT_VALUE":
                stack.append(call(_CONVERSIONS[count], stack.pop()))
            case "FORMAT_VALUE" | "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
                spec, value = stack.pop() if count & 4 or name == "FORMAT_WITH_SPEC" else "", stack.pop()
                stack.append(call(format, call(_CONVERSIONS[count & 3], value) if count & 3 else value, spec))
            case "BUILD_STRING":
                stack.append(call("".join, popped(count)))
            case _:
                return NotImplemented

    def _flow(self, name: str, count: int, given: Any) -> Any:
        stack, jumps = self._stack, False
        match name:
            case "GET_ITER":
                stack[-1] = self._call(iter, stack[-1])
            case "JUMP":
                jumps = True
            case "POP_JUMP_IF_TRUE" | "POP_JUMP_IF_FALSE":
                is_idle = isinstance(test := stack.pop(), Traced) and self._only_logs(self._next - 1)
                jumps = is_idle or bool(test) == name.endswith("TRUE")
            case "POP_JUMP_IF_NONE" | "POP_JUMP_IF_NOT_NONE":
                jumps = bool(self._call(operator.is_, stack.pop(), None)) != ("NOT" in name)
            case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
                jumps = bool(stack[-1]) == ("TRUE" in name)
                self._popped(not jumps)
            case "FOR_ITER":
                if isinstance(stack[-1], RowLoop):
                    self._loop_over_rows(given)
                stack.append(next(stack[-1], _NULL))
                jumps = stack[-1] is _NULL
                self._popped(2 * (jumps and "END_FOR" not in dis.opmap))
            case "RAISE_VARARGS" | "RERAISE":
                raise stack.pop() if name == "RERAISE" else self._popped(count)[0] if count else self._handled  # type: ignore[misc]
            case "PUSH_EXC_INFO":
                stack.insert(-1, self._handled)
                self._handled = stack[-1]
            case "POP_EXCEPT":
                self._handled = stack.pop()
            case "CHECK_EXC_MATCH":
                stack[-1] = isinstance(stack[-2], stack[-1])
            case "STOPITERATION_ERROR":
                pass
            case "BEFORE_WITH":
                stack[-1:] = [stack[-1].__exit__, stack[-1].__enter__()]
            case "LOAD_SPECIAL":
                stack[-1:] = [getattr(stack[-1], ("__enter__", "__exit__")[count]), _NULL]
            case "WITH_EXCEPT_START":
                stack.append(stack[-4 - (stack[-4] is _NULL)](type(stack[-1]), stack[-1], None))
            case _:
                return NotImplemented
        self._next = self._places[given] if jumps else self._next

    def _loop_over_rows(self, end: int) -> None:
        """Each list that the body adds to becomes a column, and the loop is then at its end."""
        start, stack, names = self._next, list(self._stack), dict(self._names)
        stores = (each for each in self._instructions[start : self._places[end]] if each.opname.startswith("STORE_"))
        # What one row leaves in a name, the next must not read.
        stored = {str(name) for each in stores if each.opname != "STORE_ATTR" for name in np.ravel(each.argval)}
        cells = [names[name] for name in stored if type(names.get(name)) is CellType]
        names.update({name: _CARRIED for name in stored if type(names.get(name)) is not CellType})
        for cell in cells:
            cell.cell_contents = _CARRIED
        holders: dict[int, Any] = {
            id(each): each for each in (*stack, *map(_content, names.values())) if isinstance(each, list | dict | set)
        }
        before = {key: repr(holder) for key, holder in holders.items()}
        grown: dict[int, None] = {}

        def body(item: Any) -> list[Any]:
            self._next, self._stack[:], self._names = start, [*stack, item], dict(names)
            try:
                self.resume(until=start - 1 - (self._instructions[start - 2].opname == "EXTENDED_ARG"))
                changed = {key: holder for key, holder in holders.items() if repr(holder) != before[key]}
                grown.update(dict.fromkeys(changed))
                if changed.keys() != grown.keys() or any(
                    before[key] != "[]" or len(own) != 1 for key, own in changed.items()
                ):
                    raise Untraceable(
                        "the loop does something else than add one item to a new list for each row", BY_BATCH
                    )
                return [changed[key][0] for key in grown]
            finally:
                for key in holders.keys() & {key for key, own in before.items() if own == "[]"}:
                    holders[key].clear()
                for cell in cells:
                    cell.cell_contents = _CARRIED

        made = list(lists_made(stack[-1], body))
        columns = dict(zip(grown, made, strict=True))
        self._next, self._stack[:] = start, [columns.get(id(each), each) for each in stack[:-1]] + [iter(())]
        for name, value in names.items():
            if type(value) is CellType and id(_content(value)) in columns:
                value.cell_contents = columns[id(value.cell_contents)]
            self._names[name] = columns.get(id(value), value)

    def _invoke(self, name: str, count: int, given: Any) -> Any:
        stack, popped = self._stack, self._popped
        match name:
            case "KW_NAMES":
                self._keywords = self._code.co_consts[count]
            case "CALL" | "CALL_KW":
                keywords, self._keywords = stack.pop() if name == "CALL_KW" else self._keywords, ()
                named = dict(zip(keywords, popped(len(keywords)), strict=True))
                self._finish_call(popped(count - len(keywords)), named)
            case "CALL_FUNCTION_EX":
                named = stack.pop() if count & 1 or sys.version_info >= (3, 14) else _NULL
                if isinstance(given := stack.pop(), StandIn) and any(each is zip for each in stack[-2:]):
                    stack[-2:] = [unzipped(given)]
                else:
                    self._finish_call([*iter(given)], {} if named is _NULL else named)
            case "MAKE_FUNCTION":
                stack.append(
                    (stack.pop(), {part: stack.pop() for flag, part in _FUNCTION_PARTS.items() if count & flag})
                )
                self._finish_function()
            case "SET_FUNCTION_ATTRIBUTE":
                code, parts = stack.pop()
                stack.append((code, {**parts, _FUNCTION_PARTS.get(count, "annotations"): stack.pop()}))
                self._finish_function()
            case _:
                return NotImplemented

    def _finish_call(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Releases differ in which side of the function its NULL is on."""
        function, *args = [*(each for each in self._popped(2) if each is not _NULL), *args]
        if function is super and not args:
            own = self._names[self._code.co_varnames[0]]
            args = [self._names["__class__"].cell_contents, own.cell_contents if type(own) is CellType else own]
        self._stack.append(self._call(function, *args, **kwargs))

    def _finish_function(self) -> None:
        if self._instructions[self._next].opname != "SET_FUNCTION_ATTRIBUTE":
            code, parts = self._stack.pop()
            function = FunctionType(code, self._globals, None, parts.get("argdefs"), parts.get("closure"))
            function.__kwdefaults__ = parts.get("kwdefaults")
            self._stack.append(function)
