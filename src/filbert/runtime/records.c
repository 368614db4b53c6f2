#include "records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"

enum { MOST_OTHER_KEYS = 64 };
static const double EXACT_INTEGERS = 9007199254740992.0;

typedef struct {
  const RecordFormat *format;
  double *cells;
  int64_t reader_stride;
  uint8_t *notes, *is_given;
  char *spare;
  bool has_other_keys;
} Row;

static bool put(Row *row, int64_t key, Cell cell) {
  const Schema *schema = row->format->schema;
  bool is_number = cell.kind != MISSING && cell.kind != TEXT;
  // As the column's own input would hold it, in which the value for missing is rounded too.
  if (row->format->names[key].type == TYPE_FP32 && is_number && cell.kind != BOOLEAN) {
    float single = (float)cell.number;
    cell = (Cell){NUMBER, .number = single == (float)schema->missing_value ? schema->missing_value : single};
  }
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
  if (cell.kind == TEXT && !(name->takes_text && is_utf8(cell.text, cell.length))) return false;
  return !row->is_given[column->key]++ && put(row, column->key, cell);
}

static bool is_among(const Cell *key, const Cell *others, int count) {
  while (count--) {
    if (others[count].length == key->length && !memcmp(others[count].text, key->text, (size_t)key->length)) return true;
  }
  return false;
}

static bool read_json(Row *row, Column *column) {
  const RecordFormat *format = row->format;
  Cell text, key, value, others[MOST_OTHER_KEYS];
  if (!take_text(format, column, &text)) return false;
  JsonObject object = {text.text, text.text + text.length, row->spare, 0};
  int status, n_others = 0;
  while ((status = read_member(&object, &key, &value)) == MEMBER) {
    int64_t known = find_key(&format->keys, key.text, key.length);
    if (known >= 0) {
      if (row->is_given[known]++ || (format->names[known].is_needed && !put(row, known, value))) return false;
      continue;
    }
    if (!format->takes_other_keys || n_others == MOST_OTHER_KEYS || is_among(&key, others, n_others)) return false;
    others[n_others++] = key;
    row->has_other_keys = true;
  }
  return status == END_OF_OBJECT;
}

// Where a column is left out, any other key could be that one misspelt.
static bool read_row(Row *row, Column *columns, int64_t n_columns) {
  const RecordFormat *format = row->format;
  memset(row->is_given, 0, (size_t)format->keys.count);
  for (Column *column = columns; column < columns + n_columns; ++column) {
    if (!(column->key == JSON_RECORDS ? read_json(row, column) : read_column(row, column))) return false;
  }
  bool is_any_read = false;
  for (int64_t key = 0; key < format->schema->n_fields; ++key) {
    if (format->names[key].is_needed && row->is_given[key]) {
      is_any_read |= format->schema->fields[key].kind != UNREAD;
    } else if ((format->names[key].is_needed && row->has_other_keys) || !put(row, key, (Cell){MISSING})) {
      return false;
    }
  }
  return is_any_read;
}

bool read_records(const RecordFormat *format, Column *columns, int64_t n_columns, int64_t n_rows, bool has_parameters,
                  double *rows, int64_t reader_stride, uint8_t *notes) {
  int64_t spare_bytes = 1, width = format->schema->n_fields;
  for (const Column *column = columns; column < columns + n_columns; ++column) {
    if (column->key == JSON_RECORDS) spare_bytes += column->end - column->at;
  }
  if (spare_bytes > format->most_cell_bytes) spare_bytes = format->most_cell_bytes + 1;
  uint8_t *is_given = malloc((size_t)(format->keys.count + spare_bytes));
  bool is_read = is_given;
  for (int64_t at = 0; is_read && at < n_rows * width; at += width) {
    char *spare = (char *)is_given + format->keys.count;
    is_read = read_row(&(Row){format, rows + at, reader_stride, notes + at, is_given, spare, has_parameters}, columns,
                       n_columns);
  }
  for (const Column *column = columns; column < columns + n_columns; ++column) is_read &= column->at == column->end;
  free(is_given);
  return is_read;
}
