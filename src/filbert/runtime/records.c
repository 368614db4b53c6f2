#include "records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"

static const double EXACT_INTEGERS = 9007199254740992.0;

typedef struct {
  const RecordFormat *format;
  double *cells;
  int64_t reader_stride;
  uint8_t *notes, *is_given;
  char *spare;
  Cell *kept;  // each field's, where the schema has readings
  Cell *others;  // the keys that the format does not know
  int64_t n_others;
} Row;

static bool put(Row *row, int64_t key, Cell cell) {
  const Schema *schema = row->format->schema;
  if (cell.kind == OTHER) return false;
  bool is_number = cell.kind != MISSING && cell.kind != TEXT;
  // As the column's own input would hold it, in which the value for missing is rounded too.
  if (row->format->names[key].type == TYPE_FP32 && is_number && cell.kind != BOOLEAN) {
    float single = (float)cell.number;
    cell = (Cell){NUMBER, .number = single == (float)schema->missing_value ? schema->missing_value : single};
  }
  if (row->kept) row->kept[key] = cell;
  int notes = read_cell(schema, schema->fields + key, &cell, row->cells + key, row->reader_stride);
  bool is_gap = cell.kind == MISSING || (is_number && (isnan(cell.number) || cell.number == schema->missing_value));
  row->notes[key] = (uint8_t)(schema->fields[key].kind == UNREAD ? 0 : notes | (is_gap ? IS_MISSING : 0));
  return !(notes & IS_DECLINED);
}

static bool take(Column *column, void *value, int64_t size) {
  if (column->end - column->at < size) return false;
  memcpy(value, column->at, (size_t)size);
  column->at += size;
  return true;
}

static bool take_text(const RecordFormat *format, Column *column, Cell *cell) {
  uint32_t length;
  if (!take(column, &length, 4) || length > column->end - column->at || length > format->most_cell_bytes) return false;
  *cell = (Cell){TEXT, .text = column->at, .length = length};
  column->at += length;
  return true;
}

static bool take_number(Column *column, const Name *name, Cell *cell) {
  union { uint8_t truth; int32_t small; int64_t large; float single; double twice; } value;
  int64_t type = name->type, size = type == TYPE_BOOL ? 1 : type == TYPE_INT32 || type == TYPE_FP32 ? 4 : 8;
  if (!take(column, &value, size)) return false;
  if (type != TYPE_FP32 && type != TYPE_FP64) {
    int64_t integer = type == TYPE_BOOL ? value.truth != 0 : type == TYPE_INT32 ? value.small : value.large;
    *cell = (Cell){type == TYPE_BOOL ? BOOLEAN : INTEGER, .number = (double)integer, .integer = integer};
    return true;
  }
  *cell = (Cell){NUMBER, .number = type == TYPE_FP32 ? value.single : value.twice};
  if (!name->is_coded || cell->number != trunc(cell->number)) return true;
  if (!(fabs(cell->number) < EXACT_INTEGERS)) return false;
  cell->kind = INTEGER, cell->integer = (int64_t)cell->number;
  return true;
}

static bool read_column(Row *row, Column *column) {
  const Name *name = row->format->names + column->key;
  Cell cell;
  if (!(name->type == TYPE_STRING ? take_text(row->format, column, &cell) : take_number(column, name, &cell))) {
    return false;
  }
  if (!name->is_needed) return true;
  if (cell.kind == TEXT) {
    bool is_category = name->text_meaning == TEXT_IS_CATEGORY && is_utf8(cell.text, cell.length);
    if (!is_category && !(name->text_meaning == TEXT_IS_NUMBER && spells_number(&cell))) return false;
  }
  return !row->is_given[column->key]++ && put(row, column->key, cell);
}

static bool note_other(Row *row, const Cell *key) {
  if (row->n_others == MOST_KEYS) return false;
  row->others[row->n_others++] = *key;
  return true;
}

// Only a key that is not known as it came is respelt, which is done in the spare memory that holds it.
static int64_t find_json_key(const RecordFormat *format, const Cell *key) {
  int64_t known = find_key(&format->keys, key->text, key->length);
  if (known >= 0) return known;
  for (char *at = (char *)key->text; at < key->text + key->length; ++at) *at = format->spelling[(uint8_t)*at];
  return find_key(&format->keys, key->text, key->length);
}

static bool read_json(Row *row, Column *column) {
  const RecordFormat *format = row->format;
  Cell text, key, value;
  if (!take_text(format, column, &text)) return false;
  JsonObject object = {text.text, text.text + text.length, row->spare, 0};
  int status;
  while ((status = read_member(&object, &key, &value)) == MEMBER) {
    int64_t known = find_json_key(format, &key);
    if (known >= 0) {
      if (row->is_given[known]++ || (format->names[known].is_needed && !put(row, known, value))) return false;
    } else if (!format->takes_other_keys || is_among(&key, row->others, row->n_others) || !note_other(row, &key)) {
      return false;
    }
  }
  return status == END_OF_OBJECT;
}

// The `generate` route makes a parameter of any key that names no input, the request's own `id` among them.
static bool note_parameters(Row *row, const Records *records) {
  const RecordFormat *format = row->format;
  bool takes_any = format->takes_other_keys || (records->n_columns == 1 && records->columns->key == JSON_RECORDS);
  for (int64_t index = 0; index < records->n_parameters; ++index) {
    Cell key = {TEXT, .text = records->parameters[index], .length = (int64_t)strlen(records->parameters[index])};
    int64_t known = find_key(&format->keys, key.text, key.length);
    if (known >= 0 ? format->names[known].is_needed && !row->is_given[known]
                   : !(takes_any || !strcmp(key.text, "id")) || !note_other(row, &key)) {
      return false;
    }
  }
  return true;
}

static bool is_absent(const Row *row, int64_t key) { return row->format->names[key].is_needed && !row->is_given[key]; }

// Python takes two names for alike only if, at the least, four fifths of their letters are common to both.
static bool may_be_misspelt(const Row *row, const Cell *key) {
  enum { MOST_LETTERS = 100 };
  uint8_t counts[128] = {0}, left[128];
  int64_t n_letters = 0;
  for (int64_t at = 0; at < key->length; ++at) {
    uint8_t letter = (uint8_t)key->text[at];
    if (letter >= 128 || at == MOST_LETTERS) return true;
    if (letter >= 'A' && letter <= 'Z') letter |= 0x20;
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) ++counts[letter], ++n_letters;
  }
  const Keys *letters = &row->format->letters;
  for (int64_t field = 0; field < letters->count; ++field) {
    if (!is_absent(row, field)) continue;
    const int64_t *start = letters->starts + field;
    int64_t n_common = 0;
    memcpy(left, counts, sizeof left);
    for (int64_t at = start[0]; at < start[1]; ++at) {
      uint8_t *count = left + letters->bytes[at];
      if (*count) --*count, ++n_common;
    }
    if (5 * n_common >= 2 * (n_letters + start[1] - start[0])) return true;
  }
  return false;
}

static bool read_row(Row *row, const Records *records) {
  const RecordFormat *format = row->format;
  memset(row->is_given, 0, (size_t)format->keys.count);
  for (Column *column = records->columns; column < records->columns + records->n_columns; ++column) {
    if (!(column->key == JSON_RECORDS ? read_json(row, column) : read_column(row, column))) return false;
  }
  bool is_any_read = false, is_any_absent = false;
  for (int64_t key = 0; key < format->schema->n_fields; ++key) {
    is_any_absent |= is_absent(row, key);
    if (format->names[key].is_needed && row->is_given[key]) {
      is_any_read |= format->schema->fields[key].kind != UNREAD;
    } else if (!put(row, key, (Cell){MISSING, .is_absent = true})) {
      return false;
    }
  }
  // Where a column is left out, any other key or parameter could have been meant for it.
  if (is_any_absent && !note_parameters(row, records)) return false;
  for (int64_t index = 0; is_any_absent && index < row->n_others; ++index) {
    if (may_be_misspelt(row, row->others + index)) return false;
  }
  return is_any_read && !read_texts(format->schema, row->kept, row->cells, row->reader_stride, &(int64_t){0});
}

bool read_records(const RecordFormat *format, const Records *records, double *rows, int64_t reader_stride,
                  uint8_t *notes) {
  const Column *columns = records->columns, *end = columns + records->n_columns;
  int64_t spare_bytes = 0, n_fields = format->schema->n_fields, n_kept = format->schema->n_text_steps ? n_fields : 0;
  for (const Column *column = columns; column < end; ++column) {
    if (column->key == JSON_RECORDS) spare_bytes += column->end - column->at;
  }
  if (spare_bytes > format->most_cell_bytes) spare_bytes = format->most_cell_bytes;
  Cell others[MOST_KEYS];
  Cell *kept = malloc((size_t)n_kept * sizeof *kept + (size_t)(format->keys.count + spare_bytes));
  bool is_read = kept;
  for (int64_t at = 0; is_read && at < records->n_rows; ++at, rows += format->schema->width, notes += n_fields) {
    uint8_t *is_given = (uint8_t *)(kept + n_kept);
    char *spare = (char *)is_given + format->keys.count;
    Row row = {format, rows, reader_stride, notes, is_given, spare, n_kept ? kept : NULL, others, 0};
    is_read = read_row(&row, records);
  }
  for (const Column *column = columns; column < end; ++column) is_read &= column->at == column->end;
  free(kept);
  return is_read;
}
