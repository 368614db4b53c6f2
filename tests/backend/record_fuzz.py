"""Makes requests for a model that takes records: sound ones, odd ones and damaged ones."""

import json
import math
import random

import numpy as np

from filbert.backend.answers import DTYPES
from qa.support.loans import records_of
from tests.backend.fake_triton import Request, packed

NUMBERS = [0, 1, -1, 2, 7, 36, 36.0, 36.5, -0.0, 0.1, -0.1, 2.5, 1e-320, 2**24 + 1, 2.0**24 + 2, 2**31, -(2**31) - 1]
NUMBERS += [2**53 - 1, 2**53 + 1, 2.0**53, 2**63 - 1, -(2**63), 1e39, 1e300, math.nan, math.inf, -math.inf, True, False]
TEXTS = ["", " ", "CA ", "ca", "Québec", "36", "36.0", "036", "+7", "1_0", "7 ", "-0", "1e1", "nan", "None", "True"]
TEXTS += ["a\0b", "😀", '"\\/\b\f\n\r\t', "\x7f\x80\u07ff\u0800\uffff\U0010ffff", "9" * 19, "9" * 101, "x" * 300]
SPELLINGS = [
    *b"1E2 1e+2 -0 -0e0 1e999 0.1e-400 36.000000000000000001 9223372036854775808 01 1. .5 +1 - 1e 0x10 nul".split(),
    *rb'"\ud83d\ude00" "\ud83d" "\ude00" "\ud83d\u0041" "\u0043\u0041" "\u00E9" "\u12" "\x41" "\/" -NaN nan'.split(),
    *b'"\xff" "\xc0\x80" "\xed\xa0\x80" "\xf4\x90\x80\x80" "\xe2\x82" "\x01" [] {} [1,] [,] [} {"a"} {"a":1,}'.split(),
    *rb'{"a":1,"a":2} {"a":1,"\u0061":2} {"a":{"a":1},"b":[{"a":1},{"a":2}]} {"a":{"b":1},"a":1} ["\udc00"]'.split(),
    *(b"[" * depth + b"]" * depth for depth in (31, 32)),
    *(b'{"a":' * depth + b"1" + b"}" * depth for depth in (31, 32)),
    json.dumps(dict.fromkeys(range(300))).encode(),
    b"9" * 5000,
]
OTHER_KEYS = ["trace", "trace", "note", "id", "", "channel", "é", "records", "x" * 150, "a b", "_"]


class Fuzzer:
    def __init__(self, seed, config, table):
        self._random, self._records = random.Random(seed), records_of(table)
        self._names = list(table)
        self._dtypes = {each["name"]: DTYPES[each["data_type"]] for each in config["input"]}
        self._outputs = [each["name"] for each in config["output"]]

    def request(self):
        rows = [dict(self._random.choice(self._records)) for _ in range(self._random.choice([1, 1, 2, 3]))]
        if self._chance(0.4):
            absent = self._random.choice(self._names)
            for row in rows:
                del row[absent]
        share = self._random.choice([0, 0, 0.5, 1])
        named = [name for name in rows[0] if name in self._dtypes and self._chance(share)]
        inputs = {name: self._column([row.pop(name) for row in rows], self._dtypes[name]) for name in named}
        if share < 1:
            inputs["records"] = np.array([[self._json(row)] for row in rows], object)
        if inputs and self._chance(0.08):
            name = self._random.choice(list(inputs))
            inputs[name] = self._ragged(packed(inputs[name]))
        outputs = [name for name in self._outputs if self._chance(0.4)]
        request = Request(None, *outputs, parameters={self._key(): 1} if self._chance(0.25) else {})
        request.inputs, request.n_buffers = inputs, self._random.choice([1, 1, 3])
        return request

    def _chance(self, share):
        return self._random.random() < share

    def _key(self):
        name = self._random.choice(self._names)
        at = self._random.randrange(len(name))
        near = [name, name.upper(), name[:at] + name[at + 1 :], name + "_2", name[::-1], name.replace("_", " ")]
        return self._random.choice(near if self._chance(0.4) else OTHER_KEYS)

    def _column(self, values, dtype):
        is_text = dtype.kind == "O"
        if self._chance(0.15):
            values[-1] = self._random.choice(TEXTS + SPELLINGS[:32] if is_text else NUMBERS)
        if is_text:
            return np.array([[each if isinstance(each, bytes) else str(each).encode()] for each in values], object)
        with np.errstate(all="ignore"):
            cells = [np.array(math.nan if each is None else each).astype(dtype) for each in values]
        return np.array(cells)[:, None]

    def _json(self, record):
        def spelt(value):
            return json.dumps(value, ensure_ascii=self._chance(0.5)).encode()

        def odd_value():
            value = self._random.choice(self._random.choice([NUMBERS, NUMBERS, TEXTS, SPELLINGS, [None]]))
            return value if isinstance(value, bytes) else spelt(value)

        members = [(key, odd_value() if self._chance(0.07) else spelt(value)) for key, value in record.items()]
        while self._chance(0.2):
            members.append((self._key(), self._random.choice(SPELLINGS) if self._chance(0.5) else odd_value()))
        self._random.shuffle(members)
        space = self._random.choice([b"", b" ", b" \t\r\n"])
        text = space.join([b"", b"{", (space + b",").join(spelt(k) + b":" + space + v for k, v in members), b"}", b""])
        return self._damaged(text) if self._chance(0.1) else text

    def _damaged(self, data):
        at = self._random.randrange(len(data) + 1)
        byte = bytes([self._random.choice([*b'{}[]",:\\ \0\f-.e0u', self._random.randrange(256)])])
        head, tail = data[:at], data[at:]
        return self._random.choice([head, head + byte + tail, head + byte + tail[1:], head + tail[1:], data + tail])

    def _ragged(self, tensor):
        if self._chance(0.3):
            return tensor._replace(shape=(tensor.shape[0] + self._random.choice([-1, 1]), 1))
        return tensor._replace(data=np.frombuffer(self._damaged(tensor.data.tobytes()), np.uint8).copy())
