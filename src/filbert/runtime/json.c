#include "json.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NESTING = 32, MOST_NUMBER_BYTES = 100 };

bool is_among(const Cell *key, const Cell *others, int64_t count) {
  for (const Cell *other = others; other < others + count; ++other) {
    if (other->length == key->length && !memcmp(other->text, key->text, (size_t)key->length)) return true;
  }
  return false;
}

bool is_utf8(const char *text, int64_t length) {
  static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
  for (int64_t at = 0; at < length;) {
    uint32_t point = (uint8_t)text[at++];
    if (point < 0x80) continue;
    int n_more = (point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0);
    if (!n_more || point >= 0xF8 || n_more > length - at) return false;
    point &= 0x3Fu >> n_more;
    for (int done = 0; done < n_more; ++done) {
      if ((text[at] & 0xC0) != 0x80) return false;
      point = point << 6 | (text[at++] & 0x3F);
    }
    if (point < least[n_more] || point > 0x10FFFF || (point >= 0xD800 && point < 0xE000)) return false;
  }
  return true;
}

static void skip_space(JsonObject *object) {
  while (object->at < object->end && memchr(" \t\n\r", *object->at, 4)) ++object->at;
}

static bool takes(JsonObject *object, const char *word) {
  size_t length = strlen(word);
  if ((size_t)(object->end - object->at) < length || memcmp(object->at, word, length)) return false;
  object->at += length;
  return true;
}

static bool takes_mark(JsonObject *object, const char *mark) {
  skip_space(object);
  return takes(object, mark);
}

// Four hexadecimal digits, or -1.
static int32_t read_unit(JsonObject *object) {
  int32_t unit = 0;
  for (int done = 0; done < 4; ++done) {
    if (object->at == object->end) return -1;
    char digit = *object->at++, letter = digit | 0x20;
    if ((digit < '0' || digit > '9') && (letter < 'a' || letter > 'f')) return -1;
    unit = unit << 4 | (digit <= '9' ? digit - '0' : letter - 'a' + 10);
  }
  return unit;
}

// A lone surrogate is written as any other point, for `is_utf8` to refuse.
static bool read_escape(JsonObject *object) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  if (!takes(object, "u")) {
    const char *letter = object->at < object->end ? memchr(letters, *object->at++, sizeof letters - 1) : NULL;
    if (letter) *object->spare++ = meanings[letter - letters];
    return letter;
  }
  int32_t point = read_unit(object);
  if (point >= 0xD800 && point < 0xDC00) {
    int32_t low = takes(object, "\\u") ? read_unit(object) : -1;
    point = low >= 0xDC00 && low < 0xE000 ? 0x10000 + ((point - 0xD800) << 10) + (low - 0xDC00) : -1;
  }
  if (point < 0) return false;
  int n_more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  *object->spare++ = (char)("\x00\xC0\xE0\xF0"[n_more] | point >> 6 * n_more);
  while (n_more--) *object->spare++ = (char)(0x80 | (point >> 6 * n_more & 0x3F));
  return true;
}

static bool read_string(JsonObject *object, Cell *cell) {
  char *start = object->spare;
  while (object->at < object->end && (uint8_t)*object->at >= ' ') {
    char letter = *object->at++;
    if (letter == '"') {
      *cell = (Cell){TEXT, .text = start, .length = object->spare - start};
      return is_utf8(start, cell->length);
    }
    if (letter != '\\') {
      *object->spare++ = letter;
    } else if (!read_escape(object)) {
      return false;
    }
  }
  return false;
}

static int64_t skip_digits(JsonObject *object) {
  const char *start = object->at;
  while (object->at < object->end && *object->at >= '0' && *object->at <= '9') ++object->at;
  return object->at - start;
}

static bool read_number(JsonObject *object, Cell *cell) {
  const char *start = object->at;
  takes(object, "-");
  int64_t n_digits = takes(object, "0") ? 1 : skip_digits(object);
  const char *whole_end = object->at;
  if (!n_digits || (takes(object, ".") && !skip_digits(object))) return false;
  if (takes(object, "e") || takes(object, "E")) {
    if (!takes(object, "+")) takes(object, "-");
    if (!skip_digits(object)) return false;
  }
  size_t length = (size_t)(object->at - start);
  char copy[MOST_NUMBER_BYTES + 1], *end;
  if (length > MOST_NUMBER_BYTES) return false;
  memcpy(copy, start, length);
  copy[length] = 0;
  if (object->at == whole_end) {
    errno = 0;
    int64_t integer = strtoll(copy, NULL, 10);
    *cell = (Cell){errno ? OTHER : INTEGER, .number = (double)integer, .integer = integer};
    return true;
  }
  *cell = (Cell){NUMBER, .number = strtod(copy, &end)};
  return end == copy + length;  // It stops short under a locale that writes a comma.
}

bool spells_number(Cell *cell) {
  JsonObject text = {.at = cell->text, .end = cell->text + cell->length};
  return read_number(&text, cell) && text.at == text.end;
}

static bool read_scalar(JsonObject *object, Cell *cell) {
  if (takes_mark(object, "\"")) return read_string(object, cell);
  if (takes(object, "null")) return *cell = (Cell){MISSING}, true;
  if (takes(object, "true")) return *cell = (Cell){BOOLEAN, .number = 1, .integer = 1}, true;
  if (takes(object, "false")) return *cell = (Cell){.kind = BOOLEAN}, true;
  if (takes(object, "NaN")) return *cell = (Cell){NUMBER, .number = NAN}, true;
  if (takes(object, "Infinity")) return *cell = (Cell){NUMBER, .number = INFINITY}, true;
  if (takes(object, "-Infinity")) return *cell = (Cell){NUMBER, .number = -INFINITY}, true;
  return read_number(object, cell);
}

static bool read_key(JsonObject *object, Cell *key) {
  return takes_mark(object, "\"") && read_string(object, key) && takes_mark(object, ":");
}

// `keys` has room for so many more, of the objects that are open.
static bool skip_value(JsonObject *object, int depth, Cell *keys, int room) {
  bool has_keys = takes_mark(object, "{");
  if (!has_keys && !takes(object, "[")) return read_scalar(object, &(Cell){MISSING});
  if (depth == MOST_NESTING) return false;
  const char *close = has_keys ? "}" : "]";
  if (takes_mark(object, close)) return true;
  int count = 0;
  do {
    if (has_keys && (count == room || !read_key(object, keys + count) || is_among(keys + count, keys, count))) {
      return false;
    }
    count += has_keys;
    if (!skip_value(object, depth + 1, keys + count, room - count)) return false;
  } while (takes_mark(object, ","));
  return takes(object, close);
}

static bool read_value(JsonObject *object, Cell *cell) {
  skip_space(object);
  if (object->at == object->end || (*object->at != '{' && *object->at != '[')) return read_scalar(object, cell);
  Cell keys[MOST_KEYS];
  *cell = (Cell){.kind = OTHER};
  return skip_value(object, 1, keys, MOST_KEYS);
}

int read_member(JsonObject *object, Cell *key, Cell *value) {
  if (!object->n_members && !takes_mark(object, "{")) return NOT_READ;
  if (takes_mark(object, "}")) {
    skip_space(object);
    return object->at == object->end ? END_OF_OBJECT : NOT_READ;
  }
  bool is_read = (!object->n_members++ || takes(object, ",")) && read_key(object, key) && read_value(object, value);
  return is_read ? MEMBER : NOT_READ;
}
