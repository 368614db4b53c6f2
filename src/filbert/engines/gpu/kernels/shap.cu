// Path-dependent TreeSHAP by quadrature; `filbert.model.shapley` gives the method.
//
// Every row visits every node in the same order, so a warp of rows never diverges. A thread traverses one
// tree at a time, and passes each split three times: DOWN its left edge, ACROSS from the left edge to the
// right, and UP out of the right. `carry` is the product of the path's factors on the way down, and the
// sum of the leaves' products on the way up. A split's stack frame holds whichever is waiting.

typedef WORK Work;

constexpr int POINTS = 4;  // quadrature points per traversal; deeper trees are traversed again
constexpr int FRAME = POINTS + 1;  // and whether the row has followed the edge now being traversed
enum Visit { DOWN, ACROSS, UP };

struct Split {
  u64 bound;
  Work share;  // of the training weight, after the earlier splits on this feature
  Work fraction[2];
  u32 test;  // flags, column
  u32 slot;  // of the feature
  int level;
  int earlier_level;  // of the nearest split above on the same feature, or -1
  int leaf[2];        // -1 for a child that is a split
};

struct Traversal {
  u32 first_visit, stop_visit;
  u32 first_point, stop_point;
  u32 output;
};

struct Point {
  Work at, weight;
};

// Packed by `pack_for_shap`.
struct ShapForest {
  Reader reader;
  const Split* splits;
  const u32* visits;  // 4 * split + Visit
  const Traversal* traversals;
  const u32* output_start;  // into output_traversals
  const u32* output_traversals;
  const Point* points;
  const Work* values;
  const int* feature_slot;  // -1 for a feature that no split reads
  const double* divisor;
  const double* bias;
  u32 n_slots;
  u32 n_outputs;
  u32 width;
};

INLINE float reciprocal(float x) { return __fdividef(1.0f, x); }
INLINE double reciprocal(double x) { return 1 / x; }

// A feature's factor at point `p`, for a row that has followed all its splits.
INLINE Work factor(Work share, Work p) { return share + (1 - share) * p; }

// Adds to the thread's sums what POINTS of the points find in one tree, for the `k`-th value of its leaves.
INLINE void explain_tree(const ShapForest& forest, const Traversal& traversal, const Point* points, u32 k, const TiledRow& row,
                      const Sums<Work>& stack, const Sums<double>& sums) {
  Work p[POINTS], off_path[POINTS], carry[POINTS];
#pragma unroll
  for (int q = 0; q < POINTS; ++q) {
    p[q] = points[q].at;
    off_path[q] = -reciprocal(1 - p[q]);
    carry[q] = points[q].weight;
  }
#pragma unroll 1
  for (u32 i = traversal.first_visit; i < traversal.stop_visit; ++i) {
    const u32 visit = forest.visits[i] & 3;
    const Split& split = forest.splits[forest.visits[i] >> 2];
    const u32 frame = split.level * FRAME;
    const Work share = split.share;
    // A row that left this feature's path higher up earns nothing here, and only the fractions scale its product.
    const bool followed = split.earlier_level < 0 || stack(split.earlier_level * FRAME + POINTS, threadIdx.x) != 0;
    Work before[POINTS];
#pragma unroll
    for (int q = 0; q < POINTS; ++q) before[q] = share == 1 ? 1 : reciprocal(factor(share, p[q]));

    bool follows;
    if (visit == DOWN) {
      const Key key = row.key(forest.reader, split.test & BELOW_FLAGS);
      follows = !goes_right(forest.reader, Key(split.bound), split.test, key);
    } else {
      follows = stack(frame + POINTS, threadIdx.x) != 0;
      const Work edge_share = share * split.fraction[visit - ACROSS];
      Work credit = 0;
#pragma unroll
      for (int q = 0; q < POINTS; ++q) {
        const Work slope = follows ? (1 - edge_share) * reciprocal(factor(edge_share, p[q])) : off_path[q];
        credit += (slope - (1 - share) * before[q]) * carry[q];
      }
      if (followed) sums(split.slot, threadIdx.x) += credit;
      follows = !follows;
    }

    if (visit == UP) {
#pragma unroll
      for (int q = 0; q < POINTS; ++q) carry[q] += stack(frame + q, threadIdx.x);
      continue;
    }
    follows &= followed;
    stack(frame + POINTS, threadIdx.x) = follows;
    const Work fraction = split.fraction[visit], edge_share = share * fraction;
    const int leaf = split.leaf[visit];
    const Work value = leaf < 0 ? 1 : forest.values[u64(leaf) * forest.width + k];
#pragma unroll
    for (int q = 0; q < POINTS; ++q) {
      const Work product = visit == DOWN ? carry[q] : stack(frame + q, threadIdx.x);
      stack(frame + q, threadIdx.x) = carry[q];
      const Work edge_factor = follows ? factor(edge_share, p[q]) : edge_share * (1 - p[q]);
      carry[q] = product * (followed ? edge_factor * before[q] : fraction) * value;
    }
  }
}

// A group is one output of one tile. Its slices and parts share out that output's trees.
extern "C" __global__ void __launch_bounds__(THREADS, 4) shap(const ShapForest forest, const Batch batch) {
  const Layout& layout = batch.layout;
  const TilePosition position(batch, group_of_block(batch) / forest.n_outputs);
  const u32 output = group_of_block(batch) % forest.n_outputs;
  const Sums<double> sums = {region<double>(batch, layout.sums), forest.n_slots, layout.thread_shift};
  const Sums<Work> stack = {region<Work>(batch, layout.work), 0, layout.thread_shift};
  Key* tile = region<Key>(batch, layout.tile);
  sums.clear();
  load_tile(forest.reader, batch, position, tile);

  const TiledRow row = {tile + position.row, layout.column_bytes};
  const u32 first = forest.output_start[output] + blockIdx.y * position.slices + position.slice;
  for (u32 i = first; position.live() && i < forest.output_start[output + 1]; i += gridDim.y * position.slices) {
    const Traversal traversal = forest.traversals[forest.output_traversals[i]];
    for (u32 point = traversal.first_point; point < traversal.stop_point; point += POINTS) {
      explain_tree(forest, traversal, forest.points + point, output - traversal.output, row, stack, sums);
    }
  }
  if (!gather(batch, sums)) return;

  const u32 n_features = forest.reader.n_features;
  for (u32 tile_row = 0; tile_row < position.live_rows; ++tile_row) {
    const i64 line = (position.first_row + tile_row) * forest.n_outputs + output;
    Real* out = static_cast<Real*>(batch.out) + line * (n_features + 1);
    for (u32 feature = threadIdx.x; feature < n_features; feature += blockDim.x) {
      const int slot = forest.feature_slot[feature];
      out[feature] = slot < 0 ? 0 : Real(sums(slot, tile_row) / forest.divisor[output]);
    }
    if (threadIdx.x == 0) out[n_features] = Real(forest.bias[output]);
  }
}
