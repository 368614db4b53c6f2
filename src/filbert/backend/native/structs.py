"""The structs of `tensors.h`, `tally.h` and `instance.h`, which explain them, and the hooks of `entry.c`."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
)

from filbert.model.baseline import MOST_MARKS

ON_HOST = -1


class Tensor(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("n_bytes", c_uint64),
        ("device", c_int64),
        ("n_dims", c_uint32),
        ("data_type", c_int),
        ("input", c_void_p),
        ("n_buffers", c_uint32),
        ("gathered", c_void_p),
    )


class Request(Structure):
    _fields_ = (
        ("inputs", POINTER(Tensor)),
        ("wanted", POINTER(c_char_p)),
        ("parameters", POINTER(c_char_p)),
        ("n_inputs", c_uint32),
        ("n_wanted", c_uint32),
        ("n_parameters", c_uint32),
        ("outputs", c_void_p),
        ("failure", c_void_p),
        ("n_outputs", c_uint32),
        ("failure_code", c_int),
        ("handle", c_void_p),
        ("response", c_void_p),
        ("error", c_void_p),
        ("n_rows", c_uint64),
        ("compute_ended", c_uint64),
        ("extracts", c_uint64),
        ("buffers", c_void_p),
        ("n_buffers", c_uint32),
        ("is_on_card", c_bool),
        ("is_answered", c_bool),
        ("succeeded", c_bool),
        ("is_counted", c_bool),
    )


class Watched(Structure):
    _fields_ = (
        ("marks", c_double * MOST_MARKS),
        ("gap_code", c_double),
        ("place", c_uint64),
        ("reader", c_uint64),
        ("n_marks", c_uint64),
        ("is_category", c_bool),
    )


class Tally(Structure):
    _fields_ = (
        ("rows", c_void_p),
        ("refused", c_void_p),
        ("missing", c_void_p),
        ("unseen", c_void_p),
        ("buckets", c_void_p),
        ("sums", c_void_p),
        ("bounds", c_void_p),
        ("missing_value", c_double),
        ("n_columns", c_uint64),
        ("row_scores", c_uint64),
        ("first_score", c_uint64),
        ("n_scores", c_uint64),
        ("watched", c_void_p),
        ("n_watched", c_uint64),
        ("bins", c_void_p),
    )


class Question(Structure):
    _fields_ = (
        ("plan", c_void_p),
        ("scratch", c_void_p),
        ("most_rows", c_uint64),
        ("row_bytes", c_uint64),
        ("card_plan", c_void_p),
        ("fewest_host_rows", c_uint64),
        ("most_host_rows", c_uint64),
    )


class Extract(Structure):
    _fields_ = (
        ("row", Tensor),
        ("shape", POINTER(c_int64)),
        ("question", c_uint64),
        ("first_byte", c_uint64),
        ("n_bytes", c_uint64),
        ("first_texts", c_void_p),
        ("starts", c_void_p),
        ("texts", c_void_p),
        ("n_columns", c_uint64),
        ("cell_type", c_int),
    )


Run = CFUNCTYPE(None, c_uint64, c_bool, c_void_p, c_int64, c_uint64, c_void_p, POINTER(c_bool))
Answer = CFUNCTYPE(None, POINTER(Request), c_uint32)


class Instance(Structure):
    _fields_ = (
        ("input", Tensor),
        ("most_rows", c_uint64),
        ("most_text_bytes", c_uint64),
        ("n_readers", c_uint64),
        ("row_bytes", c_uint64),
        ("format", c_void_p),
        ("read_records", c_void_p),
        ("find_key", c_void_p),
        ("run_plan", c_void_p),
        ("run_on_card", c_void_p),
        ("lane", c_void_p),
        ("card", c_int64),
        ("card_extracts", c_uint64),
        ("questions", POINTER(Question)),
        ("extracts", POINTER(Extract)),
        ("n_extracts", c_uint64),
        ("asks_for_last", c_char_p),
        ("run", Run),
        ("answer", Answer),
        ("tally", Tally),
        ("card_is_lost", c_void_p),
        ("has_row_axis", c_bool),
        ("is_batched", c_bool),
        ("reads_device_memory", c_bool),
        ("run_counts_unseen", c_bool),
    )


Hook = CFUNCTYPE(c_void_p, c_void_p)
"""From a handle to an error, or None."""


class Hooks(Structure):
    _fields_ = (
        ("start_model", Hook),
        ("stop_model", Hook),
        ("start_instance", Hook),
        ("stop_instance", Hook),
        ("execute", c_void_p),
    )
