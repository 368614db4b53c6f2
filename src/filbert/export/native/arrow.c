// Reads the cells of a record batch, which Arrow's C data interface gives as an array of structs.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

typedef struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  struct ArrowSchema **children, *dictionary;
  void (*release)(struct ArrowSchema *);
  void *private_data;
} ArrowSchema;

typedef struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void **buffers;
  struct ArrowArray **children, *dictionary;
  void (*release)(struct ArrowArray *);
  void *private_data;
} ArrowArray;

enum { NULLS, BITS, SIGNED, UNSIGNED, FLOATS, DECIMALS, TEXTS, VIEWS, MOMENTS };

typedef struct {
  const char *format;
  int layout, size;  // of a cell or, for TEXTS, of an offset
  int64_t scale;  // a number's decimal places, or the microseconds in a tick, which are -1 for a nanosecond
  bool has_zone;
} Type;

// A format that ends in a colon goes on with a time zone.
static const Type TYPES[] = {
    {"n", NULLS, 0, 0, 0},    {"b", BITS, 0, 0, 0},     {"c", SIGNED, 1, 0, 0},   {"s", SIGNED, 2, 0, 0},
    {"i", SIGNED, 4, 0, 0},   {"l", SIGNED, 8, 0, 0},   {"C", UNSIGNED, 1, 0, 0}, {"S", UNSIGNED, 2, 0, 0},
    {"I", UNSIGNED, 4, 0, 0}, {"L", UNSIGNED, 8, 0, 0}, {"e", FLOATS, 2, 0, 0},   {"f", FLOATS, 4, 0, 0},
    {"g", FLOATS, 8, 0, 0},   {"u", TEXTS, 4, 0, 0},    {"U", TEXTS, 8, 0, 0},    {"vu", VIEWS, 16, 0, 0},
    {"tdD", MOMENTS, 4, 86400000000, 0}, {"tdm", MOMENTS, 8, 1000, 0}, {"tss:", MOMENTS, 8, 1000000, 0},
    {"tsm:", MOMENTS, 8, 1000, 0},       {"tsu:", MOMENTS, 8, 1, 0},   {"tsn:", MOMENTS, 8, -1, 0},
};

typedef struct {
  const ArrowArray *array;  // NULL for an input that the batch lacks, or that the model does not read
  Type type, index_type;  // The second is set for a dictionary.
  char digits[24];  // of an integer that is past an int64
} Column;

typedef struct {
  const ArrowArray *array;
  Column *columns;
} Batch;

static bool read_type(const char *format, Type *type) {
  int digits, scale, bits = 128;
  if (!strncmp(format, "d:", 2) && sscanf(format, "d:%d,%d,%d", &digits, &scale, &bits) >= 2) {
    *type = (Type){format, DECIMALS, bits / 8, scale, false};
    return bits == 32 || bits == 64 || bits == 128 || bits == 256;
  }
  for (const Type *known = TYPES; known < TYPES + sizeof TYPES / sizeof *TYPES; ++known) {
    if (strncmp(format, known->format, 4)) continue;
    *type = *known, type->has_zone = strlen(format) > 4;
    return true;
  }
  return false;
}

static bool has_buffers(const ArrowArray *array, const Type *type) {
  return array && array->n_buffers >= (type->layout == NULLS ? 0 : type->layout == TEXTS ? 3 : 2);
}

static bool take_column(const Input *input, const ArrowSchema *field, const ArrowArray *array, Column *column) {
  if (input->kind == FILBERT_UNREAD && !input->is_required) return true;
  if (column->array) return fail("the batch has more than one column for '%.200s'", input->name);
  const char *format = (field->dictionary ? field->dictionary : field)->format;
  if (!read_type(format, &column->type) || (column->type.layout == MOMENTS && !input->is_date)) {
    return fail("column '%.200s' has the Arrow format '%.60s'; expected %s", input->name, format, input->expected);
  }
  const Type *index = &column->index_type;
  bool is_sound = field->dictionary ? read_type(field->format, &column->index_type) && has_buffers(array, index) &&
                                          (index->layout == SIGNED || index->layout == UNSIGNED) &&
                                          has_buffers(array->dictionary, &column->type)
                                    : has_buffers(array, &column->type);
  column->array = array;
  return is_sound || fail("column '%.200s' does not fit its schema", input->name);
}

static const char *name_of(const ArrowSchema *schema, int64_t place) {
  return schema->children[place]->name ? schema->children[place]->name : "";
}

// As `inputs/names.py` does. The keys past a nameless model's inputs are the names that its library makes up.
static bool match_columns(const Contents *contents, const ArrowSchema *schema, const Batch *batch) {
  const ArrowArray *array = batch->array;
  if (!schema->release || !array->release) return fail("the batch or its schema has been released");
  if (strcmp(schema->format, "+s") || schema->n_children != array->n_children || array->n_buffers < 1) {
    return fail("expected a record batch, which is an array of structs, and its own schema");
  }
  int64_t n_inputs = contents->n_inputs, first_key = contents->has_names ? 0 : n_inputs, n_named = 0;
  for (int64_t place = 0; !contents->has_names && place < schema->n_children; ++place) {
    n_named += find_name(contents, name_of(schema, place)) >= first_key;
  }
  bool by_name = contents->has_names || n_named >= n_inputs;
  if (!by_name && schema->n_children != n_inputs) {
    return fail("the batch has %" PRId64 " columns; expected %" PRId64, schema->n_children, n_inputs);
  }
  for (int64_t place = 0; place < schema->n_children; ++place) {
    int64_t input = by_name ? find_name(contents, name_of(schema, place)) - first_key : place;
    const ArrowArray *cells = array->children[place];
    if (cells->length < array->offset + array->length) return fail("the batch's columns are shorter than it is");
    if (input >= 0 && !take_column(contents->inputs + input, schema->children[place], cells, batch->columns + input)) {
      return false;
    }
  }
  for (const Input *input = contents->inputs; input < contents->inputs + n_inputs; ++input) {
    if (input->kind != FILBERT_UNREAD && !batch->columns[input - contents->inputs].array) {
      return fail("the batch lacks the column '%.200s'", input->name);
    }
  }
  return true;
}

static bool bit_at(const void *bits, int64_t at) { return ((const uint8_t *)bits)[at >> 3] >> (at & 7) & 1; }

static bool is_null(const ArrowArray *array, int64_t row) {
  return array->null_count && array->buffers[0] && !bit_at(array->buffers[0], array->offset + row);
}

// Buffers need not be aligned.
#define LOAD(type, cells, at) \
  __extension__({ type x; memcpy(&x, (const char *)(cells) + (at) * sizeof x, sizeof x); x; })

static int64_t integer_at(const void *cells, const Type *type, int64_t at) {
  bool has_sign = type->layout != UNSIGNED;
  switch (type->size) {
    case 1: return has_sign ? LOAD(int8_t, cells, at) : LOAD(uint8_t, cells, at);
    case 2: return has_sign ? LOAD(int16_t, cells, at) : LOAD(uint16_t, cells, at);
    case 4: return has_sign ? LOAD(int32_t, cells, at) : (int64_t)LOAD(uint32_t, cells, at);
    default: return LOAD(int64_t, cells, at);
  }
}

static double from_half(int bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
  return (bits >> 15 ? -1 : 1) * (exponent < 31 ? size : fraction ? NAN : INFINITY);
}

// The nearest double, which takes a parser unless the digits and the power of ten are both exact.
static double from_decimal(const char *bytes, const Type *type) {
  uint32_t limbs[8];
  bool is_negative = bytes[type->size - 1] & 0x80;
  memset(limbs, is_negative ? 0xFF : 0, sizeof limbs);
  memcpy(limbs, bytes, (size_t)type->size);
  for (uint64_t at = 0, carry = 1; is_negative && at < 8; ++at, carry >>= 32) {
    limbs[at] = (uint32_t)(carry += ~limbs[at]);
  }
  double sign = is_negative ? -1 : 1, power = 1;
  if (!(limbs[1] >> 21 | limbs[2] | limbs[3] | limbs[4] | limbs[5] | limbs[6] | limbs[7]) && type->scale >= 0 &&
      type->scale <= 22) {
    for (int done = 0; done < type->scale; ++done) power *= 10;
    return sign * (limbs[1] * 0x1p32 + limbs[0]) / power;
  }
  enum { MOST_DIGITS = 78 };
  char text[MOST_DIGITS + 24];
  for (int place = MOST_DIGITS; place--;) {
    uint64_t rest = 0;
    for (int at = 8; at--; rest %= 10) rest = rest << 32 | limbs[at], limbs[at] = (uint32_t)(rest / 10);
    text[place] = (char)('0' + rest);
  }
  snprintf(text + MOST_DIGITS, sizeof text - MOST_DIGITS, "e%" PRId64, -type->scale);
  return sign * strtod(text, NULL);
}

// What no count of microseconds stands for becomes a text, which the model refuses.
static Cell from_moment(int64_t ticks, const Type *type) {
  Cell cell = {.kind = type->has_zone ? ZONED_MOMENT : MOMENT, .integer = ticks / 1000};
  bool fits = type->scale < 0 ? !(ticks % 1000) : !__builtin_mul_overflow(ticks, type->scale, &cell.integer);
  static const char other[] = "a date too fine or too far";
  return fits ? cell : (Cell){TEXT, .text = other, .length = sizeof other - 1};
}

static Cell cell_at(const Contents *contents, const Input *input, Column *column, const ArrowArray *array, int64_t at) {
  const Type *type = &column->type;
  const char *cells = array->buffers[1];
  switch (type->layout) {
    case BITS: return (Cell){BOOLEAN, .number = bit_at(cells, at), .integer = bit_at(cells, at)};
    case FLOATS: {
      if (type->size == 8) return (Cell){NUMBER, .number = LOAD(double, cells, at)};
      if (type->size == 2) return (Cell){NUMBER, .number = from_half(LOAD(uint16_t, cells, at))};
      // The value for missing was rounded too, on its way into this column.
      double missing = contents->schemas[0]->missing_value, number = LOAD(float, cells, at);
      return (Cell){NUMBER, .number = number == (float)missing ? missing : number};
    }
    case DECIMALS: return (Cell){NUMBER, .number = from_decimal(cells + at * type->size, type)};
    case TEXTS: {
      int64_t start = integer_at(cells, type, at), length = integer_at(cells, type, at + 1) - start;
      return (Cell){TEXT, .text = length ? (const char *)array->buffers[2] + start : "", .length = length};
    }
    case VIEWS: {
      // A short text lies in its view. For a longer one, that says which buffer it is in, and where.
      const char *view = cells + 16 * at, *text = view + 4;
      int64_t length = LOAD(int32_t, view, 0);
      if (length > 12) text = (const char *)array->buffers[2 + LOAD(int32_t, view, 2)] + LOAD(int32_t, view, 3);
      return (Cell){TEXT, .text = text, .length = length};
    }
    case MOMENTS: return from_moment(integer_at(cells, type, at), type);
  }
  int64_t integer = integer_at(cells, type, at);
  if (type->layout == SIGNED || integer >= 0) return (Cell){INTEGER, .number = (double)integer, .integer = integer};
  if (!input->is_hashed) return (Cell){NUMBER, .number = (double)(uint64_t)integer};
  int length = snprintf(column->digits, sizeof column->digits, "%" PRIu64, (uint64_t)integer);
  return (Cell){TEXT, .text = column->digits, .length = length};
}

static bool read_cells(const Contents *contents, const void *source, int64_t row, Cell *cells) {
  const Batch *batch = source;
  bool is_absent = is_null(batch->array, row);
  for (int64_t place = 0; place < contents->n_inputs; ++place) {
    const Input *input = contents->inputs + place;
    Column *column = batch->columns + place;
    const ArrowArray *array = column->array;
    int64_t at = batch->array->offset + row;
    Cell *cell = cells + place;
    *cell = (Cell){.kind = MISSING};
    if (!array || is_absent || column->type.layout == NULLS || is_null(array, at)) continue;
    if (column->index_type.size) {
      at = integer_at(array->buffers[1], &column->index_type, array->offset + at), array = array->dictionary;
      if (at < 0 || at >= array->length) return fail("column '%.200s' points outside its dictionary", input->name);
      if (is_null(array, at)) continue;
    }
    *cell = cell_at(contents, input, column, array, array->offset + at);
    if (cell->kind != TEXT || !input->spellings.count) continue;
    int64_t key = find_key(&input->spellings, cell->text, cell->length);
    if (key >= 0) *cell = input->spelt[key];
  }
  return true;
}

static int answer_batch(const filbert_model *model, int question, const ArrowSchema *schema, const ArrowArray *array,
                        int k, void *out) {
  if (!model || !schema || !array) return fail("an argument is NULL"), -1;
  Batch batch = {array, calloc((size_t)model->contents.n_inputs, sizeof(Column))};
  if (!batch.columns) return fail("out of memory"), -1;
  bool is_answered = match_columns(&model->contents, schema, &batch) &&
                     answer(model, question, &(Rows){read_cells, &batch, array->length, true}, k, out);
  free(batch.columns);
  return is_answered ? 0 : -1;
}

int filbert_predict_batch(const filbert_model *model, const ArrowSchema *schema, const ArrowArray *batch,
                          double *values) {
  return answer_batch(model, VALUES, schema, batch, 0, values);
}

int filbert_classify_batch(const filbert_model *model, const ArrowSchema *schema, const ArrowArray *batch,
                           int *class_indexes) {
  return answer_batch(model, CLASSES, schema, batch, 0, class_indexes);
}

int filbert_explain_batch(const filbert_model *model, const ArrowSchema *schema, const ArrowArray *batch, int k,
                          filbert_reason *reasons) {
  return answer_batch(model, REASONS, schema, batch, k, reasons);
}
