#include "processor.h"

#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>

enum { EBX, ECX };
// The registers that the operating system must save: of SSE and AVX, and then those of AVX-512 too.
enum { NONE = 0, YMM = 0x6, ZMM = 0xe6 };
enum { BASIC = 1, STRUCTURED = 7 };
#define EXTENDED 0x80000001u
#define OSXSAVE_BIT 27

static const struct {
  const char *name;
  unsigned leaf, word, bit, saved;
} FEATURES[] = {
    {"sse3", BASIC, ECX, 0, NONE},         {"ssse3", BASIC, ECX, 9, NONE},
    {"fma", BASIC, ECX, 12, YMM},          {"cx16", BASIC, ECX, 13, NONE},
    {"sse4.1", BASIC, ECX, 19, NONE},      {"sse4.2", BASIC, ECX, 20, NONE},
    {"movbe", BASIC, ECX, 22, NONE},       {"popcnt", BASIC, ECX, 23, NONE},
    {"xsave", BASIC, ECX, 26, YMM},        {"avx", BASIC, ECX, 28, YMM},
    {"f16c", BASIC, ECX, 29, YMM},         {"sahf", EXTENDED, ECX, 0, NONE},
    {"lzcnt", EXTENDED, ECX, 5, NONE},     {"bmi", STRUCTURED, EBX, 3, NONE},
    {"avx2", STRUCTURED, EBX, 5, YMM},     {"bmi2", STRUCTURED, EBX, 8, NONE},
    {"avx512f", STRUCTURED, EBX, 16, ZMM}, {"avx512dq", STRUCTURED, EBX, 17, ZMM},
    {"avx512cd", STRUCTURED, EBX, 28, ZMM}, {"avx512bw", STRUCTURED, EBX, 30, ZMM},
    {"avx512vl", STRUCTURED, EBX, 31, ZMM}, {"avx512vbmi", STRUCTURED, ECX, 1, ZMM},
};

static bool has_bit(unsigned leaf, unsigned word, unsigned bit) {
  unsigned eax, words[2], edx;
  return __get_cpuid_count(leaf, 0, &eax, &words[EBX], &words[ECX], &edx) && (words[word] >> bit & 1);
}

static bool is_present(size_t place) {
  unsigned saved = 0, high;
  if (has_bit(BASIC, ECX, OSXSAVE_BIT)) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  const unsigned needed = FEATURES[place].saved;
  return (saved & needed) == needed && has_bit(FEATURES[place].leaf, FEATURES[place].word, FEATURES[place].bit);
}
#else
// Every aarch64 processor that runs Linux has it.
static const struct {
  const char *name;
} FEATURES[] = {{"neon"}};

static bool is_present(size_t place) { return !place; }
#endif

const char *feature_name(size_t place) {
  return place < sizeof FEATURES / sizeof *FEATURES ? FEATURES[place].name : NULL;
}

bool has_feature(const char *name) {
  size_t place = 0;
  while (feature_name(place) && strcmp(feature_name(place), name)) ++place;
  return feature_name(place) && is_present(place);
}
