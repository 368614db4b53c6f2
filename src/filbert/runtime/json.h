// Reads a flat JSON object, member by member. It stops at anything else, sound or not, and Python then reads the text.
#pragma once

#include "cells.h"

typedef struct {
  const char *at, *end;
  char *spare;  // for the strings: as long as the text, and one byte more
  int64_t n_members;
} JsonObject;

enum { MEMBER, END_OF_OBJECT, NOT_READ };

// The texts stay good until the object's end.
int read_member(JsonObject *object, Cell *key, Cell *value);

bool is_utf8(const char *text, int64_t length);
