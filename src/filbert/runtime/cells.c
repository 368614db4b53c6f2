#include "cells.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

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

static const double EXACT_INTEGERS = 9007199254740992.0, EXACT_IN_FLOAT32 = 16777216.0;

static int64_t listed_key(const Field *field, const Cell *cell) {
  int64_t integers_at = field->texts.count, fractions_at = integers_at + field->integers.count;
  int64_t gap = fractions_at + field->fractions.count, integer = cell->integer, key;
  int64_t unseen = field->unseen_kinds >> cell->kind & 1 ? gap + 1 : -1;
  if (cell->kind == MISSING) return gap;
  if (cell->kind == TEXT) return (key = find_key(&field->texts, cell->text, cell->length)) < 0 ? unseen : key;
  if (cell->kind == NUMBER) {
    if (cell->number != trunc(cell->number)) {
      return (key = find_key(&field->fractions, (const char *)&cell->number, 8)) < 0 ? -1 : fractions_at + key;
    }
    if (!(fabs(cell->number) < EXACT_INTEGERS)) return -1;
    integer = (int64_t)cell->number;
  }
  if ((key = find_key(&field->integers, (const char *)&integer, 8)) >= 0) return integers_at + key;
  // Rounded to training's dtype, a larger one could yet be known.
  return cell->kind != NUMBER || fabs(cell->number) < EXACT_IN_FLOAT32 ? unseen : -1;
}

static bool has_seen(const Field *field, int32_t hash) {
  int64_t low = 0, high = field->n_seen;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (field->seen[middle] < hash) low = middle + 1; else high = middle;
  }
  return field->n_seen < 0 || (low < field->n_seen && field->seen[low] == hash);
}

// An integer is the same category as its digits. The notes are those of a seen value and of an unseen one.
static int read_hashed(const Schema *schema, const Field *field, const Cell *cell, double *code) {
  char digits[24];
  int64_t starts[] = {0, cell->length};
  if (cell->kind == INTEGER) starts[1] = snprintf(digits, sizeof digits, "%" PRId64, cell->integer);
  if (cell->kind != INTEGER && cell->kind != TEXT) return IS_DECLINED;
  if (!schema->hash_texts(starts, cell->kind == TEXT ? cell->text : digits, 1, code)) return IS_DECLINED;
  return field->notes[!has_seen(field, (int32_t)*code)];
}

int read_cell(const Schema *schema, const Field *field, const Cell *cell, double *out, int64_t reader_stride) {
  bool is_nan = cell->kind == NUMBER && cell->number != cell->number;
  double same = 0;
  const double *codes = NULL;
  int notes = 0;
  if (field->is_required && (is_nan || cell->kind == MISSING)) return IS_DECLINED;
  if (field->kind == NUMBERS) {
    if (cell->kind == TEXT) return IS_DECLINED;
    same = cell->kind == MISSING ? NAN : cell->number;
  } else if (field->kind == HASHED) {
    notes = read_hashed(schema, field, cell, &same);
  } else if (field->kind == LISTED) {
    int64_t key = listed_key(field, is_nan ? &(Cell){.kind = NUMBER, .number = NAN} : cell);
    if (key < 0) return IS_DECLINED;
    codes = field->codes + key * schema->n_readers;
    notes = field->notes[key];
  }
  for (int64_t at = 0; at < schema->n_readers; ++at) out[at * reader_stride] = codes ? codes[at] : same;
  return notes;
}
