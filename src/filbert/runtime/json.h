// Reads a JSON object, member by member. It stops at any fault and at a few rarities, and Python then reads the text.
#pragma once

#include "cells.h"

typedef struct {
  const char *at, *end;
  char *spare;  // for the strings: as long as the text
  int64_t n_members;
} JsonObject;

enum { MEMBER, END_OF_OBJECT, NOT_READ };
enum { OTHER = ZONED_MOMENT + 1 };  // a sound value that no cell holds: an array, an object, or an integer past 64 bits
enum { MOST_KEYS = 256 };  // that are held against one another, to find one that comes twice

// The texts stay good until the object's end.
int read_member(JsonObject *object, Cell *key, Cell *value);

// Makes a number of a text that is one in JSON, and nothing more.
bool spells_number(Cell *cell);

bool is_among(const Cell *key, const Cell *others, int64_t count);
bool is_utf8(const char *text, int64_t length);
