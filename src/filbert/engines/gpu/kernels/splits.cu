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
constexpr u32 STRANGER = 1u << 31;  // a category that no set holds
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

// What splits see of a cell, given their column's word. On a categorical column that is the category
// or, where all the forest's categories are below 30 and nodes hold their sets as masks, its bit.
INLINE Key read_cell(const Reader& reader, u32 word, Real cell) {
  const Key bits = bits_of(cell);
  Key key = key_of(reader, bits);
  if (word & ZERO_IS_MISSING && (bits | ZERO_KEY) <= Key(reader.zero_band)) key = MISSING;
#if SET_TABLE || SET_MASKS
  if (word & CATEGORICAL && key != MISSING) {
    const bool known = key >= Key(reader.category_floor) && key < Key(reader.category_stop);
    const u32 category = known ? u32(int(number_of(bits))) : STRANGER;
    key = SET_TABLE ? category : category < 30 ? 4u << category : 0;
  }
#endif
  return key;
}

#if SET_TABLE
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
  const Key moved = key + (test >> 31);
#if SET_TABLE
  if (test & CATEGORICAL) return key == MISSING ? !(test & MISSING_LEFT) : in_set(reader, u32(bound), key);
  return moved > bound;
#elif SET_MASKS
  // The bound is a mask that never has bit 0, which the move may set, and always has bit 1, for MISSING.
  const bool by_mask = test & CATEGORICAL;
  return (by_mask ? moved & bound : moved) > (by_mask ? 0 : bound);
#else
  return moved > bound;
#endif
}

// Fills a tile with keys, column after column, so that threads of different rows never meet in a
// bank whichever columns they ask for. A warp loads 8 columns of 4 rows: whole memory sectors.
INLINE void load_tile(const Reader& reader, const Batch& batch, const TilePosition& position, Key* tile) {
  const int shift = batch.layout.row_shift;
  const Real* rows = batch.rows + position.first_row * reader.n_features;
  const u32 cells = (reader.n_columns + 7 & ~7u) << shift;
  constexpr int LOADS = 4;  // in flight per thread
#pragma unroll 1
  for (u32 first = threadIdx.x; first < cells; first += LOADS * blockDim.x) {
    u32 place[LOADS], word[LOADS];
    Real cell[LOADS];
#pragma unroll
    for (int n = 0; n < LOADS; ++n) {
      const u32 i = first + n * blockDim.x;
      const u32 row = i >> 3 & (position.tile_rows - 1), column = (i >> shift & ~7u) | (i & 7);
      const bool wanted = row < position.live_rows && column < reader.n_columns;
      place[n] = wanted ? (column << shift) + row : cells;
      word[n] = reader.columns[min(column, reader.n_columns - 1)];
      cell[n] = wanted ? rows[u64(row) * reader.n_features + (word[n] & BELOW_FLAGS)] : 0;
    }
#pragma unroll
    for (int n = 0; n < LOADS; ++n) {
      const Key key = read_cell(reader, word[n], cell[n]);
      if (place[n] < cells) tile[place[n]] = key;
    }
  }
  __syncthreads();
}

// The two places that a walk can read its row from.
struct TiledRow {
  const Key* first;
  u32 column_bytes;
  INLINE Key key(const Reader&, u32 column) const { return at_byte(first, column * column_bytes); }
};

struct DirectRow {
  const Real* cells;
  INLINE Key key(const Reader& reader, u32 column) const {
    const u32 word = reader.columns[column];
    return read_cell(reader, word, cells[word & BELOW_FLAGS]);
  }
};
