// The split rule, on integers.
//
// Each cell becomes an unsigned key that sorts as the cell does. CuPy always compiles with -ftz=true,
// under which a float comparison takes every subnormal for zero; a key does not.

#if WIDE_KEYS
typedef u64 Key;
constexpr Key INFINITY_BITS = 0x7ff0000000000000ull;
#else
typedef u32 Key;
constexpr Key INFINITY_BITS = 0x7f800000u;
#endif

constexpr Key MISSING = ~Key(0);
constexpr Key STRANGER = MISSING - 1;  // a category that no set holds
constexpr Key ZERO_KEY = Key(1) << (8 * sizeof(Key) - 1);

// The flags of a column, above its feature.
constexpr u32 ZERO_IS_MISSING = 1u << 31;
// The flags of a node's test. Columns use the second too.
constexpr u32 MISSING_LEFT = 1u << 31;
constexpr u32 CATEGORICAL = 1u << 30;
constexpr u32 BELOW_FLAGS = CATEGORICAL - 1;

constexpr u32 SORTED_SET = 1u << 31;

// Packed by `Splits.reader`. The four u64 are keys.
struct Reader {
  const u32* columns;
  const u32* sets;
  u64 missing_value;
  u64 zero_band;
  u64 category_floor;
  u64 category_stop;
  u32 n_features;
  u32 n_columns;
};

// A cell's bits at the precision that the model reads it in, and the number that such bits stand for.
#if WIDE_KEYS
INLINE Key bits_of(double cell) { return __double_as_longlong(cell); }
INLINE double number_of(Key bits) { return __longlong_as_double(bits); }
#else
INLINE Key bits_of(float cell) { return __float_as_uint(cell); }
INLINE Key bits_of(double cell) {
  // The cast would flush a subnormal result, so those are counted out in units of 2^-149.
  const double units = fabs(cell) * 0x1p149;
  if (units < 0x1p23) return u32(rint(units)) | (cell < 0 ? ZERO_KEY : 0);
  return __float_as_uint(float(cell));
}
INLINE float number_of(Key bits) { return __uint_as_float(bits); }
#endif

INLINE Key key_of(const Reader& reader, Key bits) {
  const Key magnitude = bits & ~ZERO_KEY;
  const Key key = bits & ZERO_KEY ? ZERO_KEY - magnitude : ZERO_KEY + magnitude;
  return magnitude > INFINITY_BITS || key == Key(reader.missing_value) ? MISSING : key;
}

// What splits on this column see of a row. On a categorical column that is the category itself.
INLINE Key read_column(const Reader& reader, const Real* row, u32 column) {
  const u32 word = reader.columns[column];
  const Key bits = bits_of(row[word & BELOW_FLAGS]);
  Key key = key_of(reader, bits);
  if (word & ZERO_IS_MISSING && (bits | ZERO_KEY) <= Key(reader.zero_band)) key = MISSING;
#if CATEGORIES
  if (word & CATEGORICAL && key != MISSING) {
    const bool known = key >= Key(reader.category_floor) && key < Key(reader.category_stop);
    key = known ? Key(int(number_of(bits))) : STRANGER;
  }
#endif
  return key;
}

#if CATEGORIES == 1
// Every category of the forest is below 32, so the node holds its set as a mask.
INLINE bool in_set(const Reader&, u32 mask, Key category) { return category < 32 && mask >> (category & 31) & 1; }
#elif CATEGORIES == 2
// A set is a length and then that many words: a bit per category or, if SORTED_SET, the members.
INLINE bool in_set(const Reader& reader, u32 offset, Key category) {
  const u32* words = reader.sets + offset + 1;
  u32 length = words[-1];
  if (!(length & SORTED_SET)) return category >> 5 < length && words[category >> 5] >> (category & 31) & 1;
  for (length &= ~SORTED_SET; length > 1; length -= length / 2) {
    if (words[length / 2] <= category) words += length / 2;
  }
  return *words == category;
}
#endif

// MISSING is the largest key, so it exceeds every bound. Adding the MISSING_LEFT bit wraps it round
// to zero, which exceeds none, and moves the other keys by the one that their bound allows for.
INLINE bool goes_right(const Reader& reader, Key bound, u32 test, Key key) {
#if CATEGORIES
  if (test & CATEGORICAL) return key == MISSING ? !(test & MISSING_LEFT) : in_set(reader, u32(bound), key);
#endif
  return Key(key + (test >> 31)) > bound;
}

// Fills a tile with keys, column after column, so that threads of different rows never meet in a
// bank whichever columns they ask for. A warp loads 8 columns of 4 rows: whole memory sectors.
INLINE void load_tile(const Reader& reader, const Batch& batch, const Seat& seat, Key* tile) {
  const int shift = batch.layout.row_shift;
  const Real* rows = batch.rows + seat.first_row * reader.n_features;
  const u32 cells = (reader.n_columns + 7 & ~7u) << shift;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < cells; i += blockDim.x) {
    const u32 row = i >> 3 & (seat.tile_rows - 1);
    const u32 column = (i >> shift & ~7u) | (i & 7);
    if (row < seat.live_rows && column < reader.n_columns) {
      tile[(column << shift) + row] = read_column(reader, rows + i64(row) * reader.n_features, column);
    }
  }
  __syncthreads();
}

// The two places that a walk can read its row from.
struct TiledRow {
  const Key* first;
  u32 stride;
  INLINE Key key(const Reader&, u32 column) const { return first[column * stride]; }
};

struct DirectRow {
  const Real* cells;
  INLINE Key key(const Reader& reader, u32 column) const { return read_column(reader, cells, column); }
};
