#include "moments.h"

#include <math.h>
#include <stdbool.h>

typedef struct {
  const char *at, *end;
} Cursor;

static bool skips(Cursor *cursor, char mark) { return cursor->at < cursor->end && *cursor->at == mark && ++cursor->at; }

static bool takes(Cursor *cursor, int n_digits, int64_t *number) {
  for (*number = 0; n_digits--; *number = *number * 10 + *cursor->at++ - '0') {
    if (cursor->at == cursor->end || *cursor->at < '0' || *cursor->at > '9') return false;
  }
  return true;
}

static bool takes_fraction(Cursor *cursor, int64_t *microseconds) {
  int64_t n_digits = 0, digit;
  for (int64_t unit = 100000; n_digits < 9 && takes(cursor, 1, &digit); ++n_digits, unit /= 10) {
    if (digit && !unit) return false;
    *microseconds += digit * unit;
  }
  return n_digits;
}

// Years start in March here, so that a leap day is the last of its year.
static int64_t days_before(int64_t year, int64_t month) {
  year -= month < 3;
  return year * 365 + year / 4 - year / 100 + year / 400 + (153 * ((month + 9) % 12) + 2) / 5 - 719468;
}

double moment_in(const char *text, int64_t length, int64_t zone) {
  Cursor cursor = {text, text + length}, *at = &cursor;
  int64_t year, month, day, hour = 0, minute = 0, second = 0, fraction = 0, sign = 0, hours = 0, minutes = 0;
  if (!(takes(at, 4, &year) && skips(at, '-') && takes(at, 2, &month) && skips(at, '-') && takes(at, 2, &day))) {
    return INFINITY;
  }
  if (skips(at, 'T') || skips(at, ' ')) {
    if (!(takes(at, 2, &hour) && skips(at, ':') && takes(at, 2, &minute))) return INFINITY;
    if (skips(at, ':') && !(takes(at, 2, &second) && (!skips(at, '.') || takes_fraction(at, &fraction)))) return INFINITY;
    if (skips(at, 'Z')) {
      sign = 1;
    } else if ((sign = skips(at, '+') ? 1 : -skips(at, '-'))) {
      if (!takes(at, 2, &hours) || ((skips(at, ':') || at->at < at->end) && !takes(at, 2, &minutes))) return INFINITY;
    }
  }
  bool fits = zone == ZONE_OR_NONE || (zone == NO_ZONE ? !sign : sign && (zone == ANY_ZONE || !(hours || minutes)));
  if (at->at < at->end || !fits || hour > 23 || minute > 59 || second > 59 || hours > 23 || minutes > 59) return INFINITY;
  if (!year || !month || month > 12 || !day ||
      day > days_before(year + month / 12, month % 12 + 1) - days_before(year, month)) {
    return (month > 12 && day && day <= 12) || (!year && month && day) ? INFINITY : NAN;
  }
  int64_t n_minutes = ((days_before(year, month) + day - 1) * 24 + hour - sign * hours) * 60 + minute - sign * minutes;
  int64_t moment = (n_minutes * 60 + second) * 1000000 + fraction;
  return (int64_t)(double)moment == moment ? (double)moment : INFINITY;
}
