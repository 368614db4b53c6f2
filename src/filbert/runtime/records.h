// From a request's tensors, each a column or the JSON records, to the rows that a Program reads.
//
// It takes only what `backend/records.py` would read to the same rows. That reads the rest, or words the error.
#pragma once

#include "cells.h"

enum { TYPE_BOOL = 1, TYPE_INT32 = 8, TYPE_INT64 = 9, TYPE_FP32 = 11, TYPE_FP64 = 12, TYPE_STRING = 13 };  // Triton's

enum { TEXT_IS_DECLINED, TEXT_IS_CATEGORY, TEXT_IS_NUMBER };

// What is known of one name that a record may have.
typedef struct {
  int64_t is_needed;
  int64_t type;  // of its own input, or 0
  int64_t is_coded, text_meaning;
} Name;

typedef struct {
  const Schema *schema;
  Keys keys;  // The schema's fields come first.
  const Name *names;
  Keys letters;  // of each field's name, as a misspelling is told by
  const char *spelling;  // for each byte of a key, the one that the model's own names have for it
  int64_t takes_other_keys, most_cell_bytes;
} RecordFormat;

enum { JSON_RECORDS = -1 };

// Each text follows its length in four bytes.
typedef struct {
  int64_t key;  // or JSON_RECORDS
  const char *at, *end;
} Column;

typedef struct {
  Column *columns;
  const char *const *parameters;
  int64_t n_columns, n_parameters, n_rows;
} Records;

// Gives each field of each row a byte of `notes`, and uses the columns up.
bool read_records(const RecordFormat *format, const Records *records, double *rows, int64_t reader_stride,
                  uint8_t *notes);
