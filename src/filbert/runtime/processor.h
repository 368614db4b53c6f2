// Finds which instructions a program may use here. The features have LLVM's names.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Of those that any instruction set asks for. NULL past the last.
const char *feature_name(size_t place);
bool has_feature(const char *name);
