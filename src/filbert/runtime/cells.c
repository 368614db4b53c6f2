#include "cells.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "moments.h"
#include "program.h"

// Only training's values fill a table, so no request can make its chains long.
static uint64_t hash_of(const char *bytes, int64_t length) {
  uint64_t hash = (uint64_t)length;
  for (; length > 0; bytes += 8, length -= 8) {
    uint64_t word = 0;
    if (length >= 8) memcpy(&word, bytes, 8);
    for (int64_t index = 0; length < 8 && index < length; ++index) word = word << 8 | (uint8_t)bytes[index];
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    hash ^= hash >> 32;
  }
  return hash;
}

// The slot that holds the key, or else the empty one where it would go.
static int32_t *slot_of(const Keys *keys, const char *bytes, int64_t length) {
  for (uint64_t place = hash_of(bytes, length);; ++place) {
    int32_t *slot = keys->slots + (place & (uint64_t)(keys->n_slots - 1));
    if (!*slot) return slot;
    const int64_t *start = keys->starts + *slot - 1;
    if (start[1] - start[0] == length && !memcmp(keys->bytes + start[0], bytes, (size_t)length)) return slot;
  }
}

void fill_slots(const Keys *keys) {
  for (int32_t key = 0; key < keys->count; ++key) {
    *slot_of(keys, keys->bytes + keys->starts[key], keys->starts[key + 1] - keys->starts[key]) = key + 1;
  }
}

int64_t find_key(const Keys *keys, const char *bytes, int64_t length) { return *slot_of(keys, bytes, length) - 1; }

// `number` is the cell's, once rounded.
static int64_t listed_key(const Field *field, const Cell *cell, double number) {
  int64_t integers_at = field->texts.count, fractions_at = integers_at + field->integers.count;
  int64_t gap = fractions_at + field->fractions.count, integer = cell->integer, key;
  int64_t unseen = field->unseen_kinds >> cell->kind & 1 ? gap + 1 : -1;
  if (cell->kind == MISSING) return gap;
  if (cell->kind == TEXT) return (key = find_key(&field->texts, cell->text, cell->length)) < 0 ? unseen : key;
  if (cell->kind == NUMBER) {
    if (field->has_large_integers && fabs(number) >= 0x1p53) return -1;
    if (number != trunc(number) || fabs(number) >= 0x1p63) {
      return (key = find_key(&field->fractions, (const char *)&number, 8)) < 0 ? unseen : fractions_at + key;
    }
    integer = (int64_t)number;
  }
  return (key = find_key(&field->integers, (const char *)&integer, 8)) < 0 ? unseen : integers_at + key;
}

static bool has_seen(const Field *field, int32_t hash) {
  int64_t low = 0, high = field->n_seen;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (field->seen[middle] < hash) low = middle + 1; else high = middle;
  }
  return field->n_seen < 0 || (low < field->n_seen && field->seen[low] == hash);
}

// An integer is the same category as its digits.
static int64_t hashed_key(const Schema *schema, const Field *field, const Cell *cell, double *hash) {
  char digits[24];
  int64_t starts[] = {0, cell->length};
  if (cell->kind == INTEGER || cell->kind == BOOLEAN) {
    starts[1] = snprintf(digits, sizeof digits, "%" PRId64, cell->integer);
  } else if (cell->kind != TEXT) {
    return -1;
  }
  if (!schema->hash_texts(starts, cell->kind == TEXT ? cell->text : digits, 1, hash)) return -1;
  return !has_seen(field, (int32_t)*hash);
}

static double moment_of(const Field *field, const Cell *cell) {
  if (cell->kind == TEXT) return moment_in(cell->text, cell->length, field->zone);
  double moment = (double)cell->integer;
  bool fits = cell->kind == (field->zone == NO_ZONE ? MOMENT : ZONED_MOMENT);
  return fits && fabs(moment) < 0x1p62 && (int64_t)moment == cell->integer ? moment : NAN;
}

int read_cell(const Schema *schema, const Field *field, const Cell *cell, double *out, int64_t reader_stride) {
  enum { HASHED_GAP = 2 };
  bool is_gap = cell->kind == MISSING || (cell->kind == NUMBER && cell->number != cell->number);
  is_gap |= field->kind == DATES && cell->kind == TEXT && cell->length == 3 && !memcmp(cell->text, "NaT", 3);
  double own = field->kind == UNREAD ? 0 : is_gap ? NAN : cell->number;
  if (field->is_required && is_gap) return IS_DECLINED;
  if (field->kind == DATES) {
    if (!is_gap && !isfinite(own = moment_of(field, cell))) return IS_DECLINED;
  } else if (field->kind != UNREAD && cell->kind >= (field->kind == NUMBERS ? TEXT : MOMENT)) {
    return IS_DECLINED;
  }
  if (field->kind != LISTED && field->kind != HASHED) {
    for (int64_t at = 0; at < schema->n_readers; ++at) out[at * reader_stride] = own;
    return 0;
  }
  if (field->precision && cell->kind == NUMBER) own = rounded_to(field->precision, own);
  int64_t key = field->kind == LISTED ? listed_key(field, cell, own)
                : is_gap              ? HASHED_GAP
                                      : hashed_key(schema, field, cell, &own);
  if (key < 0) return IS_DECLINED;
  const double *codes = field->codes + key * schema->n_readers;
  for (int64_t at = 0; at < schema->n_readers; ++at) out[at * reader_stride] = codes[at] == INFINITY ? own : codes[at];
  return field->notes[key];
}
