#pragma once

#include <stdint.h>

enum { NO_ZONE, ANY_ZONE, ONLY_UTC, ZONE_OR_NONE };

// As `moment_in` of `model/formulas/moments.py`: microseconds, NaN for no day at all, or infinity if it is unreadable.
double moment_in(const char *text, int64_t length, int64_t zone);
