#include "patterns.h"

#include <string.h>

// Each is three words. A set is the place of its bounds among the pattern's words, and their count.
enum { IN_SET, EITHER, JUMP, MARK, AT_START, AT_END, AT_LAST_LINE_END, AT_BOUNDARY, DONE };

bool is_in_set(const int32_t *bounds, int64_t count, int32_t point) {
  int64_t low = 0, high = count;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (bounds[middle] <= point) low = middle + 1; else high = middle;
  }
  return low & 1;
}

// The ways not yet tried are pairs of an instruction and a place. A negative instruction restores a mark instead.
static int match_at(const int32_t *pattern, Text text, int32_t at, int32_t *marks, Room *room) {
  int32_t *top = room->at;
  for (int32_t next = 0;;) {
    if (--room->n_steps < 0 || room->end - top < 2) return OUT_OF_ROOM;
    int32_t kind = pattern[next], x = pattern[next + 1], y = pattern[next + 2];
    bool holds = true;
    next += 3;
#define HAS(place) ((place) >= 0 && (place) < text.length && is_in_set(pattern + x, y, text.points[place]))
    switch (kind) {
      case IN_SET: holds = HAS(at), ++at; break;
      case EITHER: *top++ = next + y, *top++ = at, next += x; break;
      case JUMP: next += x; break;
      case MARK: *top++ = ~x, *top++ = marks[x], marks[x] = at; break;
      case AT_START: holds = !at; break;
      case AT_END: holds = at == text.length; break;
      case AT_LAST_LINE_END: holds = at == text.length || (at + 1 == text.length && text.points[at] == '\n'); break;
      case AT_BOUNDARY: holds = HAS(at - 1) != HAS(at); break;
      default: return FOUND;
    }
    while (!holds) {
      if (top == room->at) return NOT_FOUND;
      at = *--top, next = *--top;
      if (!(holds = next >= 0)) marks[~next] = at;
    }
  }
}

int search_text(const int32_t *pattern, Text text, int64_t from, int32_t *marks, Room *room) {
  memset(marks, -1, N_MARKS * sizeof *marks);
  int status = NOT_FOUND;
  for (; status == NOT_FOUND && from <= text.length; ++from) status = match_at(pattern, text, (int32_t)from, marks, room);
  return status;
}
