// Regular expressions, by backtracking as Python's are. `model/formulas/patterns.py` compiles them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  const int32_t *points;  // Unicode's
  int64_t length;
} Text;

// Memory that is not yet taken, and the steps that matching may still take.
typedef struct {
  int32_t *at, *end;
  int64_t n_steps;
} Room;

enum { NOT_FOUND, FOUND, OUT_OF_ROOM };
enum { N_MARKS = 32 };  // the start and the end of the match, and of each group; -1 for one that took no part

// Ascending bounds, at which a set of characters starts and stops by turns.
bool is_in_set(const int32_t *bounds, int64_t count, int32_t point);

int search_text(const int32_t *pattern, Text text, int64_t from, int32_t *marks, Room *room);
