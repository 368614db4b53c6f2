// From a record's cells to the rows that a Program reads. It holds no rule about categories: its tables are filled
// by `engines/cpu/schema.py`, which asks the model about each value. Whatever they do not settle is left to Python.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A moment's `integer` is its microseconds since 1970: in UTC, if it has a time zone.
enum { MISSING, NUMBER, INTEGER, BOOLEAN, TEXT, MOMENT, ZONED_MOMENT };

typedef struct {
  int kind;
  double number;  // of a NUMBER, an INTEGER or a BOOLEAN
  int64_t integer;  // of the last two
  const char *text;  // UTF-8
  int64_t length;
  bool is_absent;  // of a MISSING one whose key the record lacks
} Cell;

// Entry `i` is `bytes[starts[i]]` to `bytes[starts[i + 1]]`. `slots` has a power of two of places, each 0 or `i + 1`.
typedef struct {
  int64_t count, n_slots;
  const int64_t *starts;
  const char *bytes;
  int32_t *slots;
} Keys;

enum { UNREAD, NUMBERS, LISTED, HASHED, DATES };

typedef struct {
  int64_t kind, is_required;
  // A key is a text, or the bytes of an int64 or of a double that no int64 holds. They are numbered in this order, and
  // after them come a gap and an unseen value. The keys of HASHED are a seen value, an unseen one and a gap.
  Keys texts, integers, fractions;
  int64_t unseen_kinds;  // a bit for each kind of cell whose unseen values are all read alike
  const double *codes;  // for each key, the code of each reader; infinity stands for the cell's own number or hash
  const uint8_t *notes;  // for each key
  int64_t n_seen;  // of HASHED: the hashes that training saw, ascending, or -1 if the model does not tell
  const int32_t *seen;
  int64_t precision;  // to which a float is rounded before it is looked up
  int64_t has_large_integers;  // which no float can stand for
  int64_t zone;  // of DATES, as in `moments.h`
} Field;

enum { IS_DECLINED = 1, IS_UNSEEN = 2, IS_MISSING = 4 };

typedef struct TextStep TextStep;

// Each reader takes a matrix of `width` columns: the fields, and then the readings. The matrices follow one another.
typedef struct {
  int64_t n_fields, n_readers;
  const Field *fields;
  int64_t takes_other_keys;  // beside all its own, so that none could be one of those in another spelling
  double missing_value;
  int64_t (*hash_texts)(const int64_t *starts, const char *bytes, int64_t count, double *codes);
  int64_t width, n_text_steps;
  const TextStep *text_steps;
  const int64_t *readings;  // the step that gives each
} Schema;

void fill_slots(const Keys *keys);

// Its number, or -1.
int64_t find_key(const Keys *keys, const char *bytes, int64_t length);

// Writes the cell of each reader, `reader_stride` doubles apart, and returns the notes on it.
int read_cell(const Schema *schema, const Field *field, const Cell *cell, double *out, int64_t reader_stride);

// Once a row's cells are read, writes its readings for each reader. If it cannot, it says what is wrong with which field.
const char *read_texts(const Schema *schema, const Cell *cells, double *row, int64_t reader_stride, int64_t *field);
