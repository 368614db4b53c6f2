// From a request's tensors, each a column or the JSON records, to the rows that a Program reads.
//
// It takes only requests that `backend/records.py` would read to the same rows. That reads the rest, or words the error.
#pragma once

#include "cells.h"

enum { TYPE_BOOL = 1, TYPE_INT32 = 8, TYPE_INT64 = 9, TYPE_FP32 = 11, TYPE_FP64 = 12, TYPE_STRING = 13 };  // Triton's

// What is known of one name that a record may have.
typedef struct {
  int64_t is_needed;
  int64_t type;  // of its own input, or 0
  int64_t is_coded, takes_text;
} Name;

typedef struct {
  const Schema *schema;
  Keys keys;  // The schema's fields come first.
  const Name *names;
  int64_t takes_other_keys, most_cell_bytes;
} RecordFormat;

enum { JSON_RECORDS = -1 };

// Each text follows its length in four bytes.
typedef struct {
  int64_t key;  // or JSON_RECORDS
  const char *at, *end;
} Column;

// Gives each cell of `rows` a byte of `notes`, and uses the columns up. A parameter could be meant for an absent column.
bool read_records(const RecordFormat *format, Column *columns, int64_t n_columns, int64_t n_rows, bool has_parameters,
                  double *rows, int64_t reader_stride, uint8_t *notes);
