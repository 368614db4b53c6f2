// What every launch is given, and how a block finds its rows and its memory.
//
// The files in this folder include nothing. `sources.py` joins them and defines the macros that they test.

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
typedef REAL Real;  // of the rows and the answers

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(1024, 1)

// NVRTC has no header to define `offsetof`, and before 13 no built-in for it either.
#ifdef __CUDACC_RTC__
#define offsetof(Struct, field) u64(__INTADDR__(&((Struct*)0)->field))
#endif

// Python ends each module with these, for every struct that it packs.
#define CHECK_FIELD(Struct, field, offset, size) \
  static_assert(offsetof(Struct, field) == offset && sizeof(Struct{}.field) == size, #Struct "." #field)
#define CHECK_SIZE(Struct, size) static_assert(sizeof(Struct) == size, "the size of " #Struct)

// Packed in launch_configs.py. A region lies at that offset in shared memory or, if the offset is
// negative, at its complement in the block's share of the scratch buffer.
struct Layout {
  i64 block_scratch;  // bytes of scratch per block
  i64 sums;
  i64 tile;
  i64 work;     // staged trees, the leaves of a stage, or the SHAP stack
  i64 partial;  // a block's totals, for the block that finishes last
  int thread_shift;  // log2 of the threads in a block
  int row_shift;     // log2 of the rows in a tile
  int stage_size;    // bundles that a block takes at a time
  u32 column_bytes;  // of the tile; given, so that finding a key takes one multiply-add
};

// `ClassRule` in Python, and what to write for a class: its index or, from a table, the bits of its label.
struct ClassRule {
  double sign, low, high, lead;
  double error, error_in_order, error_per_base;
  const double* error_per_cell;
  const u64* labels;  // (targets, n_labels), or null
  u32 comparison;
  u32 n_targets;
  u32 n_labels;
  u32 label_bytes;
};

// Packed by `Launcher`.
struct Batch {
  const Real* rows;
  const double* base_margin;  // or null
  void* out;
  char* scratch;
  u32* tickets;  // one per blockIdx.x; zero between launches
  char* near_ties;
  i64 n_rows;
  i64 first_group;  // blockIdx.x counts from here, when a batch takes several launches
  i64 form;
  Layout layout;
  ClassRule rule;
};

extern __shared__ __align__(16) char shared_memory[];

// A block is a tile of rows times some slices. Neighbouring threads hold neighbouring rows, and each
// slice takes its own share of the trees. Blocks that differ in blockIdx.y are the parts of one group:
// they hold the same rows, and share out the trees further.
struct TilePosition {
  i64 first_row;
  u32 tile_rows;
  u32 live_rows;  // fewer than tile_rows in the last tile
  u32 row;        // within the tile
  u32 slice;
  u32 slices;

  INLINE TilePosition(const Batch& batch, i64 tile) {
    const int shift = batch.layout.row_shift;
    first_row = tile << shift;
    tile_rows = 1u << shift;
    live_rows = batch.n_rows - first_row < tile_rows ? u32(batch.n_rows - first_row) : tile_rows;
    row = threadIdx.x & (tile_rows - 1);
    slice = threadIdx.x >> shift;
    slices = blockDim.x >> shift;
  }

  INLINE bool live() const { return row < live_rows; }
};

INLINE i64 group_of_block(const Batch& batch) { return batch.first_group + blockIdx.x; }

template <class T>
INLINE T at_byte(const T* array, u32 offset) {
  return *reinterpret_cast<const T*>(reinterpret_cast<const char*>(array) + offset);
}

template <class T>
INLINE T* in_shared(i64 offset) {
  return reinterpret_cast<T*>(shared_memory + u32(offset));
}

template <class T>
INLINE T* in_scratch(const Batch& batch, i64 offset, u32 part) {
  const i64 block = i64(blockIdx.x) * gridDim.y + part;
  return reinterpret_cast<T*>(batch.scratch + block * batch.layout.block_scratch + ~offset);
}

template <class T>
INLINE T* region(const Batch& batch, i64 offset) {
  return offset >= 0 ? in_shared<T>(offset) : in_scratch<T>(batch, offset, blockIdx.y);
}
