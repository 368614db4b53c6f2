// Each operation of `model/formulas/texts.py` again. It knows nothing of Unicode: its tables do.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cells.h"
#include "moments.h"
#include "patterns.h"

// The order is that of TEXTS and READINGS in `model/formulas/formula.py`.
enum {
  CELL_TEXT, DIGITS, LITERAL, CASE, STRIP, SLICE, REVERSE, ZFILL, CONCATENATE, PART, SUBSTITUTE, MATCH, GROUP,
  IS_ABSENT, FIND, LENGTH, COMPARE, COUNT, START, AS_NUMBER, IS_NUMBER, AS_DATE, HASH,
};
enum { LIKE_FLOAT, LIKE_INT, LIKE_PANDAS, LIKE_EARLY_PANDAS };
enum { MOST_CHARACTERS = 10000, LITTLE_ROOM = 1 << 11, MUCH_ROOM = 1 << 23, MOST_STEPS = 1 << 24 };

struct TextStep {
  int64_t kind, a, b;  // its operands are earlier steps
  int64_t x, y;
  Text table;  // a literal, a set, a pattern, or the cases of characters
  Keys keys;
  int64_t field;  // one that it reads, to name in an error
};

typedef struct {
  Text text;
  const int32_t *marks;
  double number;
} Result;

static const char *const TOO_LONG = "is too long for its text operations";

static bool put(Room *room, const int32_t *points, int64_t count) {
  if (count > room->end - room->at) return false;
  for (int64_t index = 0; index < count; ++index) *room->at++ = points[index];
  return true;
}

// The bytes are UTF-8.
static bool put_bytes(Room *room, const char *bytes, int64_t length) {
  if (length > room->end - room->at) return false;
  for (const uint8_t *at = (const uint8_t *)bytes, *end = at + length; at < end;) {
    int n_more = (*at >= 0xC0) + (*at >= 0xE0) + (*at >= 0xF0);
    int32_t point = *at++ & (n_more ? 0x3F >> n_more : 0xFF);
    while (n_more-- && at < end) point = point << 6 | (*at++ & 0x3F);
    *room->at++ = point;
  }
  return true;
}

// As UTF-8, in the free room. -1 if there is too little of that.
static int64_t as_bytes(Text text, const Room *room) {
  if (text.length > room->end - room->at) return -1;
  uint8_t *out = (uint8_t *)room->at;
  for (const int32_t *at = text.points; at < text.points + text.length; ++at) {
    int n_more = (*at >= 0x80) + (*at >= 0x800) + (*at >= 0x10000);
    *out++ = (uint8_t)((n_more ? 0xFF80 >> n_more : 0) | *at >> 6 * n_more);
    while (n_more--) *out++ = (uint8_t)(0x80 | (*at >> 6 * n_more & 0x3F));
  }
  return out - (uint8_t *)room->at;
}

// An entry is a character, its form at the start of a word and elsewhere, and whether a word goes on after it.
// A form of several letters takes an entry for each; -2 stands for no letter, and -1 for one that the table cannot give.
// ASCII's come first, with none left out. For other characters, `x` says whether a word goes on.
static const char *change_case(const TextStep *step, Text text, Room *room) {
  const int32_t (*entries)[4] = (const int32_t (*)[4])step->table.points;
  bool is_in_word = false;
  for (const int32_t *at = text.points; at < text.points + text.length; ++at) {
    int64_t low = *at < 128 ? *at : 128, high = *at < 128 ? low : step->table.length / 4 - 1;
    while (low < high) {
      int64_t middle = (low + high) / 2;
      if (entries[middle][0] < *at) low = middle + 1; else high = middle;
    }
    bool is_listed = entries[low][0] == *at;
    if (!is_listed && !put(room, at, 1)) return TOO_LONG;
    for (int64_t entry = low; entry < step->table.length / 4 && entries[entry][0] == *at; ++entry) {
      const int32_t *form = entries[entry] + 1 + is_in_word;
      if (*form == -1) return "has a letter whose case depends on its neighbours";
      if (!put(room, form, *form >= 0)) return TOO_LONG;
    }
    is_in_word = is_listed ? entries[low][3] : step->x;
  }
  return NULL;
}

static int64_t clamped(int64_t place, int64_t length) {
  return place < -length ? 0 : place < 0 ? place + length : place < length ? place : length;
}

static Text sliced(Text text, int64_t start, int64_t stop) {
  return (Text){text.points + start, stop > start ? stop - start : 0};
}

// Gives the count of parts, or stops at the one that is wanted.
static int64_t split(Text text, Text separator, int64_t most_splits, int64_t wanted, Text *part) {
  int64_t count = 0, start = 0;
  for (int64_t at = 0; count != most_splits && at + separator.length <= text.length; ++at) {
    if (memcmp(text.points + at, separator.points, (size_t)separator.length * 4)) continue;
    if (count++ == wanted) return *part = sliced(text, start, at), count;
    start = at + separator.length, at = start - 1;
  }
  if (count == wanted) *part = sliced(text, start, text.length);
  return count + 1;
}

// Counts the matches, none of which is empty. Given a text to put in their place, it also writes the result.
static bool replace(const TextStep *step, Text text, const Text *instead, Room *room, double *count) {
  int32_t marks[N_MARKS];
  int64_t from = 0;
  for (int status; !step->x || *count < (double)step->x; from = marks[1], ++*count) {
    if ((status = search_text(step->table.points, text, from, marks, room)) == OUT_OF_ROOM) return false;
    if (status == NOT_FOUND) break;
    if (instead && !(put(room, text.points + from, marks[0] - from) && put(room, instead->points, instead->length))) {
      return false;
    }
  }
  return !instead || put(room, text.points + from, text.length - from);
}

static bool is_word(Text text, const char *word) {
  int64_t at = 0;
  while (at < text.length && word[at] && (text.points[at] | 0x20) == word[at]) ++at;
  return at == text.length && !word[at];
}

static bool is_space(int32_t point) { return point == ' ' || (point >= '\t' && point <= '\r'); }

static bool is_digit(Text text, int64_t at) { return at < text.length && text.points[at] >= '0' && text.points[at] <= '9'; }

static int sign_at(Text text, int64_t at) {
  return at >= text.length ? 0 : (text.points[at] == '+') - (text.points[at] == '-');
}

// No locale changes what this means.
static double times_ten_to(const char *digits, int64_t exponent) {
  char text[96];
  snprintf(text, sizeof text, "%se%" PRId64, digits, exponent);
  return strtod(text, NULL);
}

static double ten_to(int64_t exponent) {
  double power = 1;
  for (int64_t count = 0; count < exponent && exponent <= 22; ++count) power *= 10;
  return exponent <= 22 ? power : times_ten_to("1", exponent);
}

enum { IS_NONE, IS_ONE, IS_UNUSUAL };

static int parse_number(Text given, int64_t parser, double *number) {
  enum { PANDAS_DIGITS = 17, EXACT_DIGITS = 15, MOST_DIGITS = 64 };
  for (int64_t at = 0; parser < LIKE_PANDAS && at < given.length; ++at) {
    int32_t point = given.points[at];
    if (point == '_' || point > '~' || (point < ' ' && !is_space(point))) return IS_UNUSUAL;
  }
  Text text = given;
  while (text.length && is_space(text.points[text.length - 1])) --text.length;
  while (text.length && is_space(*text.points)) ++text.points, --text.length;
  int sign = sign_at(text, 0);
  int64_t at = sign != 0, n_digits = 0, n_whole = -1, exponent = 0;
  Text word = sliced(text, at, text.length);
  if (parser == LIKE_FLOAT || (parser >= LIKE_PANDAS && text.length == given.length)) {
    *number = is_word(word, "inf") || is_word(word, "infinity") ? copysign(INFINITY, sign) : NAN;
    if (isinf(*number) || (parser == LIKE_FLOAT ? is_word(word, "nan") : !given.length)) return IS_ONE;
  }
  char digits[MOST_DIGITS + 1] = {0};
  for (*number = 0; is_digit(text, at) || (at < text.length && text.points[at] == '.' && n_whole < 0); ++at) {
    if (text.points[at] == '.') {
      n_whole = n_digits;
      continue;
    }
    if (n_digits < PANDAS_DIGITS) *number = *number * 10 + (text.points[at] - '0');
    if (n_digits == MOST_DIGITS) return IS_UNUSUAL;
    digits[n_digits++] = (char)text.points[at];
  }
  if (!n_digits || (parser == LIKE_INT && (n_whole >= 0 || at < text.length))) return IS_NONE;
  if (at < text.length && (text.points[at] | 0x20) == 'e') {
    int direction = sign_at(text, ++at);
    int64_t first = at += direction != 0;
    while (is_digit(text, at) && at < first + 9) exponent = exponent * 10 + text.points[at++] - '0';
    if (at == first || is_digit(text, at)) return at == first ? IS_NONE : IS_UNUSUAL;
    exponent *= direction ? direction : 1;
  }
  if (at < text.length) return IS_NONE;
  bool is_cut = parser == LIKE_EARLY_PANDAS && n_digits > PANDAS_DIGITS;
  exponent += (n_whole < 0 ? n_digits : n_whole) - (is_cut ? PANDAS_DIGITS : n_digits);
  if (parser != LIKE_EARLY_PANDAS && (n_digits > EXACT_DIGITS || llabs(exponent) > 22)) {
    *number = times_ten_to(digits, exponent);
  } else if (llabs(exponent) > 308) {
    return IS_UNUSUAL;
  } else {
    *number = exponent > 0 ? *number * ten_to(exponent) : *number / ten_to(-exponent);
  }
  if (sign < 0 && (*number || parser != LIKE_INT)) *number = -*number;
  return IS_ONE;
}

static double compared(Text one, Text other) {
  int64_t at = 0;
  while (at < one.length && at < other.length && one.points[at] == other.points[at]) ++at;
  int32_t x = at < one.length ? one.points[at] : -1, y = at < other.length ? other.points[at] : -1;
  return (x > y) - (x < y);
}

// A step that makes a new text writes it at the start of the room.
static const char *take_step(const Schema *schema, const TextStep *step, const Cell *cells, const Result *earlier,
                             Room *room, Result *out) {
  const Cell *cell = cells + step->field;
  const Text a = earlier[step->a].text, b = earlier[step->b].text, table = step->table;
  const int32_t *marks = earlier[step->a].marks, *start = room->at;
  const char *fault = NULL;
  bool fits = true;
  char digits[24];
  int64_t first = 0, last = a.length;
  *out = (Result){{start, 0}, NULL, 0};
  switch (step->kind) {
    case CELL_TEXT:
      fits = cell->kind != TEXT || (put_bytes(room, cell->text, cell->length) && room->at - start <= MOST_CHARACTERS);
      break;
    case DIGITS:
      if (cell->kind == MISSING || !(fabs(cell->number) < 0x1p53)) break;
      fits = put_bytes(room, digits, snprintf(digits, sizeof digits, "%" PRId64, (int64_t)cell->number));
      break;
    case LITERAL: return out->text = table, NULL;
    case CASE: fault = change_case(step, a, room); break;
    case STRIP:
      while (step->x && first < last && is_in_set(table.points, table.length, a.points[first])) ++first;
      while (step->y && first < last && is_in_set(table.points, table.length, a.points[last - 1])) --last;
      return out->text = sliced(a, first, last), NULL;
    case SLICE: return out->text = sliced(a, clamped(step->x, a.length), clamped(step->y, a.length)), NULL;
    case REVERSE:
      while (fits && last) fits = put(room, a.points + --last, 1);
      break;
    case ZFILL:
      fits = put(room, a.points, first = sign_at(a, 0) != 0);
      while (fits && last++ < step->x) fits = put(room, &(int32_t){'0'}, 1);
      fits = fits && put(room, a.points + first, a.length - first);
      break;
    case CONCATENATE: fits = put(room, a.points, a.length) && put(room, b.points, b.length); break;
    case PART:
      first = step->y < 0 ? split(a, b, step->x, -1, &out->text) : 0;
      return split(a, b, step->x, first + step->y, &out->text), NULL;
    case SUBSTITUTE:
    case COUNT: fits = replace(step, a, step->kind == COUNT ? NULL : &b, room, &out->number); break;
    case MATCH:
      if (room->end - start < N_MARKS) return TOO_LONG;
      *out = (Result){a, start, 0};
      room->at += N_MARKS;
      return search_text(table.points, a, 0, room->at - N_MARKS, room) == OUT_OF_ROOM ? TOO_LONG : NULL;
    case GROUP:
      if (marks[2 * step->x] >= 0) out->text = sliced(a, marks[2 * step->x], marks[2 * step->x + 1]);
      return NULL;
    case START: out->number = marks[2 * step->x]; break;
    case IS_ABSENT: out->number = cell->kind == MISSING && cell->is_absent; break;
    case FIND:
      first = find_key(&step->keys, (const char *)a.points, a.length * 4);
      out->number = (double)(first < 0 ? step->keys.count : first);
      break;
    case LENGTH: out->number = (double)a.length; break;
    case COMPARE: out->number = compared(a, b); break;
    case AS_NUMBER:
    case IS_NUMBER:
      if ((first = parse_number(a, step->x, &out->number)) == IS_UNUSUAL) return "spells a number in an unusual way";
      out->number = step->kind == IS_NUMBER ? (double)first : first ? out->number : NAN;
      break;
    default:
      if (!(fits = (last = as_bytes(a, room)) >= 0)) break;
      if (step->kind == AS_DATE) out->number = moment_in((const char *)start, last, step->x);
      if (step->kind == HASH) fits = schema->hash_texts((int64_t[]){0, last}, (const char *)start, 1, &out->number);
  }
  out->text.length = room->at - start;
  return fits ? fault : TOO_LONG;
}

static const char *take_steps(const Schema *schema, const Cell *cells, Result *results, Room room, int64_t *field) {
  const char *fault = NULL;
  results[0] = (Result){0};
  for (int64_t at = 0; !fault && at < schema->n_text_steps; ++at) {
    *field = schema->text_steps[at].field;
    fault = take_step(schema, schema->text_steps + at, cells, results, &room, results + at + 1);
  }
  return fault;
}

const char *read_texts(const Schema *schema, const Cell *cells, double *row, int64_t reader_stride, int64_t *field) {
  if (!schema->n_text_steps) return NULL;
  int32_t little[LITTLE_ROOM], *much = NULL;
  Result results[schema->n_text_steps + 1];
  const char *fault = take_steps(schema, cells, results, (Room){little, little + LITTLE_ROOM, MOST_STEPS}, field);
  if (fault == TOO_LONG && (much = malloc(MUCH_ROOM * sizeof *much))) {
    fault = take_steps(schema, cells, results, (Room){much, much + MUCH_ROOM, MOST_STEPS}, field);
  }
  for (int64_t reader = 0; !fault && reader < schema->n_readers; ++reader, row += reader_stride) {
    for (int64_t at = schema->n_fields; at < schema->width; ++at) {
      row[at] = results[schema->readings[at - schema->n_fields]].number;
    }
  }
  free(much);
  return fault;
}
