// The packed forest, and the walk from roots to leaves.

// An inner node's left child lies `child_offset` bytes further on, and its right child next. Offsets are
// relative, so trees can be copied anywhere. A leaf has offset 0, and its bound is its index.
// If all trees are SYMMETRIC, each has one node a level and then its first leaf. The turns taken count on from that.
// Fields share whole words, which makes the compiler fetch a node with one load.
#if WIDE_NODES
struct __align__(16) Node {
  u64 low, high;
  INLINE Key bound() const { return Key(low); }
  INLINE u32 test() const { return u32(high); }  // flags, column
  INLINE u32 column() const { return test() & BELOW_FLAGS; }
  INLINE u32 child_offset() const { return u32(high >> 32); }
};
#else
struct Node {
  u64 word;
  INLINE Key bound() const { return Key(word); }
  INLINE u32 test() const { return u32(word >> 32); }  // flags, 18 bits of child offset in nodes, 12 bits of column
  INLINE u32 column() const { return test() & 0xfff; }
  INLINE u32 child_offset() const { return (test() & BELOW_FLAGS & ~0xfffu) >> 9; }
};
#endif

// Trees of like depth that add to the same outputs. Trees of one zero leaf fill the gaps.
constexpr int BUNDLE = 4;
struct __align__(16) Bundle {
  u32 at[BUNDLE];  // the roots' byte offsets or, after a walk, the leaves
};

struct LinearTerms {
  const double* constant;
  const i64* start;
  const int* feature;
  const double* coefficient;
};

// Packed by `pack_forest`.
struct Forest {
  Reader reader;
  Response response;
  const Node* nodes;         // in bundle order
  const Bundle* bundles;     // ordered by output; one more at the end marks the end of the nodes
  const u32* bundle_output;  // the first output that a bundle adds to
  const u32* output_start;   // the first bundle of each output, and the end of the last
  const u32* tree_root;      // in the model's own order
  const u32* tree_output;    // likewise
  const u32* by_output;      // the trees by output, and each output's in the model's order
  const u32* tree_start;     // where each output begins among those, and where the last ends
  const Sum* terms;          // (leaves, width) values, in Response units
  const double* values;      // the same, as the model has them
  const int* numbers;
  LinearTerms linear;
  u32 n_bundles;
  u32 n_trees;
  u32 width;
};

INLINE const Real* cells_of(const Forest& forest, const Batch& batch, i64 row) {
  return batch.rows + row * forest.reader.n_features;
}

// Turns roots into leaf indexes, for several trees in lockstep: their loads do not depend on each
// other, so they are in flight together. A walk that has arrived loads no more nodes.
template <int WALKS, class Row>
INLINE void walk(const Reader& reader, const Node* nodes, const Row& row, u32* at) {
  Node node[WALKS];
  u32 turns[WALKS] = {};
#pragma unroll
  for (int w = 0; w < WALKS; ++w) node[w] = at_byte(nodes, at[w]);
  while (true) {
    u32 any_inner = 0;
#pragma unroll
    for (int w = 0; w < WALKS; ++w) any_inner |= node[w].child_offset();
    if (!any_inner) break;
    Key key[WALKS];
#pragma unroll
    for (int w = 0; w < WALKS; ++w) key[w] = row.key(reader, node[w].column());
#pragma unroll
    for (int w = 0; w < WALKS; ++w) {
      const u32 child_offset = node[w].child_offset();
      at[w] += child_offset;
      const bool right = goes_right(reader, node[w].bound(), node[w].test(), key[w]);
      if (SYMMETRIC && child_offset) turns[w] = 2 * turns[w] + right;
      if (!SYMMETRIC && right) at[w] += sizeof(Node);
      if (child_offset) node[w] = at_byte(nodes, at[w]);
    }
  }
#pragma unroll
  for (int w = 0; w < WALKS; ++w) at[w] = u32(node[w].bound()) + turns[w];
}

// The leaves of one bundle. `nodes` holds the forest's nodes from byte `origin` on.
template <int WALKS, class Row>
INLINE Bundle walk_bundle(const Forest& forest, const Node* nodes, u32 origin, const Row& row, u32 index) {
  Bundle bundle = forest.bundles[index];
#pragma unroll
  for (int w = 0; w < BUNDLE; ++w) bundle.at[w] -= origin;
#pragma unroll
  for (int w = 0; w < BUNDLE; w += WALKS) walk<WALKS>(forest.reader, nodes, row, bundle.at + w);
  return bundle;
}

#if LINEAR_LEAVES
INLINE double unfused_product(double a, double b) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(a, b);
#else
  volatile double product = a * b;
  return product;
#endif
}

INLINE double linear_value(const Forest& forest, const Real* row, u32 leaf) {
  const LinearTerms& linear = forest.linear;
  // In LightGBM's order and with no fused multiply-add, since ties are settled from these values.
  double total = linear.constant[leaf];
#pragma unroll 1
  for (i64 term = linear.start[leaf]; term < linear.start[leaf + 1]; ++term) {
    const Key bits = bits_of(row[linear.feature[term]]);
    if (key_of(forest.reader, bits) == MISSING) return forest.values[leaf];
    total += unfused_product(number_of(bits), linear.coefficient[term]);
  }
  return total;
}
#endif

// What the leaves of a bundle add to the `k`-th of its outputs.
INLINE Sum bundle_term(const Forest& forest, const Real* row, const Bundle& leaves, u32 k) {
  Sum total = 0;
#pragma unroll
  for (int w = 0; w < BUNDLE; ++w) {
#if LINEAR_LEAVES
    total += linear_value(forest, row, leaves.at[w]);
#elif VECTOR_LEAVES
    total += forest.terms[u64(leaves.at[w]) * forest.width + k];
#else
    total += forest.terms[leaves.at[w]];
#endif
  }
  return total;
}
