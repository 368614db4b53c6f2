"""A wrapper and its members as fields of a sidecar. The first member's model is the file that the sidecar is beside."""

import base64
import zlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from filbert.model import limits
from filbert.model.assembly import require
from filbert.model.calibration import Isotonic, IsotonicByWeights, OneVsRest, Platt, Temperature
from filbert.model.formulas.sheet import Formulas
from filbert.model.linear import LinearPart
from filbert.model.logits import PlattOnLogits, TemperatureOnLogits
from filbert.model.members import Member, Part
from filbert.model.stacking import Stacked, StackedScore
from filbert.model.target_transforms import Inverse, Quantiles, TargetTransformed
from filbert.model.wrappers import Calibrated, Majority, Mean, Targets, Thresholded
from filbert.readers.codecs import items, typed
from filbert.readers.notes import Notes, Saved
from filbert.readers.scikit_learn.steps.formula_storage import decode_formulas, encode_formulas

Decoder = Callable[[Any], Any]


def _one(kind: type) -> Decoder:
    return lambda stored: typed(stored, kind)


def _doubles(stored: Any) -> Any:
    return np.array(items(stored, float), np.float64)


def _each(decode: Decoder) -> Decoder:
    return lambda stored: tuple(map(decode, typed(stored, list)))


def _optional(decode: Decoder) -> Decoder:
    return lambda stored: None if stored is None else decode(stored)


def _any_of(*kinds: type) -> Decoder:
    def decode(stored: Any) -> Any:
        given = dict(typed(stored, dict))
        kind = _KINDS[given.pop("kind")]
        require(
            issubclass(kind, kinds) and given.keys() == _FIELDS[kind].keys(), "a part of its wrapper is out of place"
        )
        return kind(**{name: _FIELDS[kind][name](value) for name, value in given.items()})

    return decode


decode_wrapper = _any_of(Part)

_KINDS: dict[str, type] = {
    **{"member": Member, "calibrated": Calibrated, "mean": Mean, "thresholded": Thresholded, "targets": Targets},
    **{"one_vs_rest": OneVsRest, "platt": Platt, "isotonic": Isotonic, "temperature": Temperature},
    **{"platt_on_logits": PlattOnLogits, "temperature_on_logits": TemperatureOnLogits},
    "isotonic_by_weights": IsotonicByWeights,
    **{"linear": LinearPart, "majority": Majority, "stacked": Stacked, "score": StackedScore},
    **{"target_transformed": TargetTransformed, "inverse": Inverse, "quantiles": Quantiles},
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_FLAG = _one(bool)
_FIELDS: dict[type, dict[str, Decoder]] = {
    Member: {
        "index": _one(int),
        **dict.fromkeys(("has_decision", "decision_is_total", "adds_base_last", "uses_numpy_softmax"), _FLAG),
        "is_given_arrays": _FLAG,
    },
    Calibrated: {"part": decode_wrapper, "on_decision": _FLAG, "calibrator": _any_of(OneVsRest, Temperature)},
    Mean: {"parts": _each(decode_wrapper), "weights": _optional(_each(_one(float))), "widens": _FLAG},
    Majority: {"parts": _each(decode_wrapper), "weights": _each(_one(float)), "n_classes": _one(int)},
    LinearPart: {"member": _any_of(Member), "curve": _one(str)},
    Stacked: {
        "scores": _each(_any_of(StackedScore)),
        "passthrough": _optional(_any_of(Member)),
        "final": decode_wrapper,
        "is_sum": _FLAG,
    },
    StackedScore: {"part": decode_wrapper, "method": _one(str), "labels": _doubles},
    Thresholded: {
        **{"part": decode_wrapper, "threshold": _one(float), "positive": _one(int)},
        **dict.fromkeys(("on_decision", "widens"), _FLAG),
    },
    TargetTransformed: {
        "part": decode_wrapper,
        "of_doubles": _each(_any_of(Inverse)),
        "of_float32": _optional(_each(_any_of(Inverse))),
    },
    Inverse: {
        "function": lambda stored: _any_of(Quantiles)(stored) if "kind" in stored else decode_formulas(stored),
        "gives_float32": _FLAG,
    },
    Quantiles: {"lines": _any_of(Isotonic), "is_normal": _FLAG},
    Targets: {"parts": _each(decode_wrapper)},
    OneVsRest: {"curves": _any_of(Platt, Isotonic), "classes": _each(_one(int)), "n_classes": _one(int)},
    **{kind: {"slopes": _doubles, "intercepts": _doubles, "widens": _FLAG} for kind in (Platt, PlattOnLogits)},
    **{
        kind: {"knots": _each(_doubles), "heights": _each(_doubles), "in_float32": _FLAG}
        for kind in (Isotonic, IsotonicByWeights)
    },
    **{kind: {"scale": _one(float), "takes_logarithms": _FLAG} for kind in (Temperature, TemperatureOnLogits)},
}


def encode_wrapper(value: Any) -> Any:
    if type(value) in _NAMES:
        return {"kind": _NAMES[type(value)], **{f.name: encode_wrapper(getattr(value, f.name)) for f in fields(value)}}
    if isinstance(value, Formulas):
        return encode_formulas(value)
    if isinstance(value, tuple):
        return list(map(encode_wrapper, value))
    return value.tolist() if isinstance(value, np.ndarray) else value


def encode_members(members: tuple[Saved, ...], encode_notes: Callable[[Notes], Any]) -> list[dict[str, Any]]:
    return [
        {"model_type": member.model_type, "notes": encode_notes(member.notes), "file": _as_text(member.data)}
        for member in members
    ]


def decode_members(stored: Any, decode_notes: Callable[[Any], Notes]) -> tuple[Saved, ...]:
    members, room = [], limits.MAX_MODEL_BYTES
    for member in items(stored, dict):
        data = _from_text(typed(member["file"], str), room)
        room -= len(data)
        members.append(Saved(typed(member["model_type"], str), data, decode_notes(member["notes"])))
    return tuple(members)


def _as_text(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _from_text(text: str, room: int) -> bytes:
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(base64.b64decode(text, validate=True), room + 1)
    except zlib.error as error:
        raise ValueError(f"a member's file cannot be unpacked: {error}") from error
    require(len(data) <= room, f"its members take more than the limit of {limits.MAX_MODEL_BYTES:,} bytes")
    require(stream.eof, "a member's file is cut short")
    return data
