// One request: what it holds, and its response.
#pragma once

#include "instance.h"

// Sets `extracts` and `n_rows` for a request whose names, types and shapes are all as declared.
Error describe_request(const Instance *instance, Request *request);

// Leaves each input in one piece, where the instance can read it.
Error gather_inputs(const Instance *instance, Request *request);

// Writes its rows for each reader, and for records the notes on each cell.
bool read_request(const Instance *instance, Request *request, char *rows, uint64_t reader_stride, uint8_t *notes);

// Makes the response, which is sent once it has been counted: a client that has one may take its shared memory back.
void fill_response(Request *request, const Tensor *outputs, uint32_t n_outputs, Error error);

bool is_whole_answer(const Extract *extract, uint64_t row_bytes);

// The buffer for one of its outputs, in GPU memory if the client allows. On NULL, the request has been refused.
const Tensor *open_extract(const Instance *instance, Request *request, const Extract *extract);

// From each question's answer, in which the request's rows start at `first_row`. NULL has gone into its buffer.
void fill_from_answers(const Instance *instance, Request *request, char *const *answers, uint64_t first_row);

void forget_request(Request *request);
