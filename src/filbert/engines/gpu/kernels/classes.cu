// From a tile's margins to its classes. `engines/class_rule.py` states the rule.
//
// A row that rounding could put in another class is added up again here, in the library's own order and precision.
// Leaving it to the exact Program, as the CPU does, would cost any batch with one a second launch and two copies.
// The few that even then lie within the link function's rounding are left to the host.

enum Comparison { EACH, SECOND, DIFFERENCE, LARGEST };

typedef LIBRARY_SUM LibrarySum;

INLINE double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }

INLINE void write_class(const Batch& batch, i64 row, u32 target, u32 index) {
  const ClassRule& rule = batch.rule;
  const u64 label = rule.labels ? rule.labels[target * rule.n_labels + index] : index;
  const i64 place = row * rule.n_targets + target;
  if (rule.label_bytes == 8) static_cast<u64*>(batch.out)[place] = label;
  if (rule.label_bytes == 4) static_cast<u32*>(batch.out)[place] = u32(label);
  if (rule.label_bytes == 2) static_cast<unsigned short*>(batch.out)[place] = static_cast<unsigned short>(label);
  if (rule.label_bytes == 1) static_cast<unsigned char*>(batch.out)[place] = static_cast<unsigned char>(label);
}

// How far the row's margins may lie from the library's.
INLINE double row_error(const Forest& forest, const Batch& batch, const TilePosition& position) {
  const i64 row = position.first_row + position.row;
  double error = batch.rule.error;
  if (batch.base_margin) {
    const u32 n_outputs = forest.response.n_outputs;
    double largest = 0;
    for (u32 output = position.slice; position.live() && output < n_outputs; output += position.slices) {
      const double size = fabs(batch.base_margin[row * n_outputs + output]);
      if (size < infinity()) largest = fmax(largest, size);
    }
    error += batch.rule.error_per_base * across_slices<true>(batch, position, largest);
  }
#if LINEAR_LEAVES
  double total = 0;
  for (u32 feature = position.slice; position.live() && feature < forest.reader.n_features; feature += position.slices) {
    total += fmax(0.0, fabs(double(cells_of(forest, batch, row)[feature])) * batch.rule.error_per_cell[feature]);
  }
  error += across_slices<false>(batch, position, total);
#endif
  return error;
}

// These two write a row's classes, and tell all its threads whether any of those is uncertain.
INLINE bool pick_sides(const Batch& batch, const TilePosition& position, const Sums<double>& margins, double error) {
  const ClassRule& rule = batch.rule;
  if (rule.comparison == DIFFERENCE) error *= 2;
  bool uncertain = false;
  for (u32 target = position.slice; position.live() && target < rule.n_targets; target += position.slices) {
    double margin = margins(rule.comparison == EACH ? target : 1, position.row);
    if (rule.comparison == DIFFERENCE) margin -= margins(0, position.row);
    const bool above = rule.sign * margin > rule.high + error;
    uncertain |= !(above || rule.sign * margin < rule.low - error);
    write_class(batch, position.first_row + position.row, target, above);
  }
  return across_slices<true>(batch, position, uncertain) != 0;
}

INLINE bool pick_largest(const Batch& batch, const TilePosition& position, const Sums<double>& margins, double error) {
  const ClassRule& rule = batch.rule;
  const u32 run = margins.n_slots / rule.n_targets, n_classes = position.live() ? run : 0;
  const double lead = 2 * error + rule.lead;
  bool uncertain = false;
  for (u32 target = 0; target < rule.n_targets; ++target) {
    double top = -infinity(), first = -double(run - 1), contenders = 0;
    for (u32 k = position.slice; k < n_classes; k += position.slices) top = fmax(top, rule.sign * margins(target * run + k, position.row));
    top = across_slices<true>(batch, position, top);
    for (u32 k = position.slice; k < n_classes; k += position.slices) {
      const double margin = rule.sign * margins(target * run + k, position.row);
      if (margin == top) first = fmax(first, -double(k));
      contenders += margin != margin ? infinity() : margin >= top - lead;
    }
    first = across_slices<true>(batch, position, first);
    contenders = across_slices<false>(batch, position, contenders);
    // With no error at all, the first of equal margins wins.
    const bool leads = contenders == 1 || (lead == 0 && contenders < infinity());
    uncertain |= !(leads && top > rule.low + error && top < rule.high - error);
    if (position.live() && position.slice == 0) write_class(batch, position.first_row + position.row, target, u32(-first));
  }
  return position.live() && uncertain;
}

// Replaces one row's margins with the library's. All threads walk a tree each; then one for each output adds in order.
INLINE void add_in_order(const Forest& forest, const Batch& batch, i64 row, u32 tile_row, const Sums<double>& margins) {
  const Response& response = forest.response;
  const double* base = batch.base_margin ? batch.base_margin + row * response.n_outputs : response.base;
  // A vector leaf's index, or else the leaf's value.
  double* posted = in_shared<double>(batch.layout.tile);
  for (u32 output = threadIdx.x; output < response.n_outputs; output += blockDim.x) {
    margins(output, tile_row) = BASE_LAST ? 0 : base[output] * response.divisor[output];
  }
  for (u32 start = 0; start < forest.n_trees; start += blockDim.x) {
    const u32 count = min(blockDim.x, forest.n_trees - start);
    if (threadIdx.x < count) {
      u32 leaf = forest.tree_root[VECTOR_LEAVES ? start + threadIdx.x : forest.by_output[start + threadIdx.x]];
      walk<1>(forest.reader, forest.nodes, DirectRow{cells_of(forest, batch, row)}, &leaf);
      posted[threadIdx.x] = VECTOR_LEAVES ? leaf : forest.values[leaf];
    }
    __syncthreads();
    for (u32 output = threadIdx.x; output < response.n_outputs; output += blockDim.x) {
      LibrarySum total = LibrarySum(margins(output, tile_row));
#if VECTOR_LEAVES
#pragma unroll 4
      for (u32 i = 0; i < count; ++i) {
        const u32 k = output - forest.tree_output[start + i];
        const double term = forest.values[u64(posted[i]) * forest.width + min(k, forest.width - 1)];
        total += k < forest.width ? LibrarySum(term) : 0;
      }
#else
      // The trees come by output, so each thread passes only its own.
      const u32 stop = min(start + count, forest.tree_start[output + 1]);
#pragma unroll 4
      for (u32 i = max(start, forest.tree_start[output]); i < stop; ++i) total += LibrarySum(posted[i - start]);
#endif
      margins(output, tile_row) = total;
    }
    __syncthreads();
  }
  for (u32 output = threadIdx.x; output < response.n_outputs; output += blockDim.x) {
    const LibrarySum last = BASE_LAST ? LibrarySum(base[output] * response.divisor[output]) : 0;
    const LibrarySum margin = (LibrarySum(margins(output, tile_row)) + last) / LibrarySum(response.divisor[output]);
    // The card flushes float32's subnormals, so a sum that may be one is left to the host.
    const bool flushed = sizeof(LibrarySum) == 4 && fabs(double(margin)) < 1e-30;
    margins(output, tile_row) = flushed ? infinity() * 0 : margin;
  }
}

// The first tile row for which any thread asks.
INLINE u32 first_row_asking(const Batch& batch, const TilePosition& position, bool asks) {
  u32* first = in_shared<u32>(batch.layout.tile);
  if (threadIdx.x == 0) *first = position.tile_rows;
  __syncthreads();
  if (asks) atomicMin(first, position.row);
  __syncthreads();
  const u32 row = *first;
  __syncthreads();
  return row;
}

// `near_ties` is host memory: a flag for the batch, then one for each row. Only those that are raised are written.
INLINE void decide(const Forest& forest, const Batch& batch, const TilePosition& position, const Sums<double>& margins) {
  __syncthreads();
  double error = row_error(forest, batch, position);
  bool uncertain;
#pragma unroll 1
  for (bool in_order = LINEAR_LEAVES;; in_order = true) {
    uncertain = batch.rule.comparison == LARGEST ? pick_largest(batch, position, margins, error)
                                                 : pick_sides(batch, position, margins, error);
    if (in_order || !__syncthreads_or(uncertain)) break;
    if (uncertain) error = batch.rule.error_in_order;
    for (u32 row; (row = first_row_asking(batch, position, uncertain)) < position.tile_rows; uncertain &= position.row != row) {
      add_in_order(forest, batch, position.first_row + row, row, margins);
    }
  }
  if (uncertain && position.slice == 0) batch.near_ties[0] = batch.near_ties[1 + position.first_row + position.row] = 1;
}
