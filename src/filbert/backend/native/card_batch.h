// Answers requests whose rows are in GPU memory, which never come to the host.
#pragma once

#include "instance.h"

// An output that is the whole of the question's answer goes straight into each response's buffer, and `answer` stays
// NULL. For any other, such as text, `answer` gets host memory that the caller frees.
bool compute_on_card(const Instance *instance, Request *requests, uint32_t count, uint64_t n_rows, uint64_t question,
                     char **answer);

// For rows that have been joined on the host, with a matrix for each reader.
bool send_to_card(const Instance *instance, const Question *question, char *rows, uint64_t reader_stride,
                  uint64_t n_rows, char *out);
