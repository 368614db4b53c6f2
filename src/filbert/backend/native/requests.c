#include "requests.h"

#include <stdlib.h>
#include <string.h>

static int64_t key_of(const Instance *instance, const Tensor *input) {
  return instance->find_key(&instance->format->keys, input->name, (int64_t)strlen(input->name));
}

static bool is_as_declared(const Instance *instance, const Tensor *input) {
  const Tensor *row = &instance->input;
  if (!strcmp(input->name, row->name)) {
    if (input->data_type != row->data_type) return false;
  } else {
    int64_t key = instance->format ? key_of(instance, input) : -1;
    if (key < 0 || instance->format->names[key].type != input->data_type) return false;
  }
  if (input->n_dims != row->n_dims) return false;
  for (uint32_t axis = instance->has_row_axis; axis < row->n_dims; ++axis) {
    if (input->shape[axis] != row->shape[axis]) return false;
  }
  return true;
}

// 0 unless all of its inputs are sound.
static uint64_t count_rows(const Instance *instance, const Request *request) {
  uint64_t n_rows = 0, n_bytes = 0;
  for (const Tensor *input = request->inputs; input < request->inputs + request->n_inputs; ++input) {
    if (!is_as_declared(instance, input)) return 0;
    uint64_t own = instance->has_row_axis ? (uint64_t)input->shape[0] : 1;
    if (own > instance->most_rows || (input > request->inputs && own != n_rows)) return 0;
    n_rows = own, n_bytes += input->n_bytes;
  }
  bool fits = instance->format ? n_bytes <= instance->most_text_bytes : n_bytes == n_rows * instance->row_bytes;
  return fits ? n_rows : 0;
}

static uint64_t wanted_extracts(const Instance *instance, const Request *request) {
  uint64_t extracts = 0;
  for (uint32_t index = 0; index < request->n_wanted; ++index) {
    uint64_t place = 0;
    while (place < instance->n_extracts && strcmp(instance->extracts[place].row.name, request->wanted[index])) ++place;
    if (place == instance->n_extracts) return 0;
    extracts |= (uint64_t)1 << place;
  }
  for (uint32_t index = 0; instance->asks_for_last && index < request->n_parameters; ++index) {
    extracts |= (uint64_t)!strcmp(request->parameters[index], instance->asks_for_last) << (instance->n_extracts - 1);
  }
  return extracts;
}

static bool is_cancelled(const Request *request) {
  bool is_so = false;
  return !fails(TRITONBACKEND_RequestIsCancelled(request->handle, &is_so)) && is_so;
}

Error describe_request(const Instance *instance, Request *request) {
  uint32_t n_inputs;
  TRY(TRITONBACKEND_RequestInputCount(request->handle, &n_inputs));
  TRY(TRITONBACKEND_RequestOutputCount(request->handle, &request->n_wanted));
  TRY(TRITONBACKEND_RequestParameterCount(request->handle, &request->n_parameters));
  size_t n_names = (size_t)request->n_wanted + request->n_parameters + 1;
  if (!(request->inputs = malloc(n_inputs * sizeof(Tensor) + n_names * sizeof(char *)))) return out_of_memory();
  request->wanted = (const char **)(request->inputs + n_inputs);
  request->parameters = request->wanted + request->n_wanted;
  for (uint32_t index = 0; index < request->n_parameters; ++index) {
    int type;
    const void *value;
    TRY(TRITONBACKEND_RequestParameter(request->handle, index, request->parameters + index, &type, &value));
  }
  for (uint32_t index = 0; index < request->n_wanted; ++index) {
    TRY(TRITONBACKEND_RequestOutputName(request->handle, index, request->wanted + index));
  }
  while (request->n_inputs < n_inputs) {
    Tensor *input = request->inputs + request->n_inputs;
    TRY(describe_input(request->handle, request->n_inputs++, input));
    if (instance->is_batched && input->n_dims) request->n_rows = (uint64_t)input->shape[0];
  }
  uint64_t n_rows = instance->run_counts_unseen && is_cancelled(request) ? 0 : count_rows(instance, request);
  if (n_rows) request->n_rows = n_rows, request->extracts = wanted_extracts(instance, request);
  request->is_on_card = n_rows && instance->reads_device_memory && request->inputs->device != ON_HOST;
  if (request->is_on_card && request->extracts & ~instance->card_extracts) request->extracts = 0;
  return NULL;
}

Error gather_inputs(const Instance *instance, Request *request) {
  for (Tensor *input = request->inputs; input < request->inputs + request->n_inputs; ++input) {
    if (input->data && input->n_bytes && (input->device == ON_HOST || instance->reads_device_memory)) continue;
    free(input->gathered);
    if (!(input->gathered = malloc(input->n_bytes ? input->n_bytes : 1))) return out_of_memory();
    TRY(gather_input(input, input->gathered));
    input->data = input->gathered;
    input->device = ON_HOST;
  }
  return NULL;
}

bool read_request(const Instance *instance, Request *request, char *rows, uint64_t reader_stride, uint8_t *notes) {
  if (!instance->format) return !fails(gather_input(request->inputs, rows));
  Column *columns = fails(gather_inputs(instance, request)) ? NULL : malloc(request->n_inputs * sizeof *columns);
  for (uint32_t index = 0; columns && index < request->n_inputs; ++index) {
    const Tensor *input = request->inputs + index;
    int64_t key = strcmp(input->name, instance->input.name) ? key_of(instance, input) : JSON_RECORDS;
    columns[index] = (Column){key, input->data, (const char *)input->data + input->n_bytes};
  }
  Records records = {columns, request->parameters, request->n_inputs, request->n_parameters, (int64_t)request->n_rows};
  int64_t stride = (int64_t)(reader_stride / sizeof(double));
  bool is_read = columns && instance->read_records(instance->format, &records, (double *)rows, stride, notes);
  free(columns);
  return is_read;
}

static bool has_response(Request *request) {
  if (request->response) return true;
  if (log_error(TRITONBACKEND_ResponseNew(&request->response, request->handle))) request->response = NULL;
  return request->response;
}

void fill_response(Request *request, const Tensor *outputs, uint32_t n_outputs, Error error) {
  if (has_response(request) && !error) {
    error = add_outputs(request->response, outputs, n_outputs, request->buffers, request->n_buffers);
  }
  request->error = error;
  request->is_counted = request->response && !request->error && !is_cancelled(request);
  request->is_answered = true;
}

bool is_whole_answer(const Extract *extract, uint64_t row_bytes) {
  return !extract->texts && extract->n_bytes == row_bytes && extract->row.n_bytes == row_bytes;
}

const Tensor *open_extract(const Instance *instance, Request *request, const Extract *extract) {
  if (!request->buffers) request->buffers = malloc(instance->n_extracts * sizeof(Tensor));
  if (!request->buffers || !has_response(request)) return fill_response(request, NULL, 0, out_of_memory()), NULL;
  Tensor *buffer = request->buffers + request->n_buffers++;
  if (instance->has_row_axis) extract->shape[0] = (int64_t)request->n_rows;
  *buffer = extract->row;
  buffer->n_bytes *= request->n_rows, buffer->device = instance->card;
  Error error = open_output(request->response, buffer);
  return error ? (fill_response(request, NULL, 0, error), NULL) : buffer;
}

// Counts the bytes, and writes them if there is somewhere to.
static uint64_t write_texts(const Extract *extract, const char *cells, uint64_t row_bytes, uint64_t n_rows, char *out) {
  uint64_t n_bytes = 0, n_cells = extract->n_bytes / (extract->cell_type == TYPE_FP32 ? 4 : 8);
  for (; n_rows--; cells += row_bytes) {
    for (uint64_t column = 0; column < extract->n_columns; ++column) {
      int64_t number = column < n_cells ? (int64_t)number_at(cells, extract->cell_type, column) : -1;
      const int64_t *start = extract->starts + extract->first_texts[column] + number;
      if (out) memcpy(out + n_bytes, extract->texts + start[0], (size_t)(start[1] - start[0]));
      n_bytes += (uint64_t)(start[1] - start[0]);
    }
  }
  return n_bytes;
}

static bool take_extract(const Extract *extract, const char *cells, uint64_t row_bytes, uint64_t n_rows, Tensor *out) {
  uint64_t own_bytes = extract->row.n_bytes;
  *out = extract->row;
  out->data = cells;
  out->n_bytes = extract->texts ? write_texts(extract, cells, row_bytes, n_rows, NULL) : n_rows * own_bytes;
  if (is_whole_answer(extract, row_bytes)) return true;
  char *copy = calloc(out->n_bytes + 1, 1);
  if (!(out->data = out->gathered = copy)) return false;
  if (extract->texts) return write_texts(extract, cells, row_bytes, n_rows, copy), true;
  for (uint64_t row = 0; row < n_rows; ++row) memcpy(copy + row * own_bytes, cells + row * row_bytes, extract->n_bytes);
  return true;
}

void fill_from_answers(const Instance *instance, Request *request, char *const *answers, uint64_t first_row) {
  Tensor outputs[MOST_EXTRACTS] = {0};
  uint32_t count = 0;
  bool has_memory = true;
  for (uint64_t place = 0; place < instance->n_extracts; ++place) {
    const Extract *extract = instance->extracts + place;
    if (!(request->extracts >> place & 1) || !answers[extract->question]) continue;
    uint64_t row_bytes = instance->questions[extract->question].row_bytes;
    const char *cells = answers[extract->question] + first_row * row_bytes + extract->first_byte;
    if (instance->has_row_axis) extract->shape[0] = (int64_t)request->n_rows;
    has_memory &= take_extract(extract, cells, row_bytes, request->n_rows, outputs + count++);
  }
  fill_response(request, outputs, count, has_memory ? NULL : out_of_memory());
  while (count) free(outputs[--count].gathered);
}

void forget_request(Request *request) {
  for (uint32_t index = 0; index < request->n_inputs; ++index) free(request->inputs[index].gathered);
  free(request->inputs);
  free(request->buffers);
}
