// The kernels that predict. Each one walks, sums and applies the link in a single launch.

INLINE void finish(const Forest& forest, const Batch& batch, const TilePosition& position, const Sums<Sum>& sums) {
  if (!gather(batch, sums)) return;
  respond(forest.response, batch, position, sums);
  if (batch.form == CLASSES) decide(forest, batch, position, as_doubles(sums));
}

// A bundle has an even number of nodes, so stages are whole units of 16 bytes.
struct __align__(16) Unit {
  u64 low, high;
};

// The loads come before any store, or the compiler, which cannot tell that they never overlap, waits for each in turn.
INLINE void copy_stage(Unit* target, const Unit* source, u32 count) {
  constexpr int LOADS = 4;
#pragma unroll 1
  for (u32 first = threadIdx.x; first < count; first += LOADS * blockDim.x) {
    Unit unit[LOADS];
#pragma unroll
    for (int n = 0; n < LOADS; ++n) unit[n] = source[min(first + n * blockDim.x, count - 1)];
#pragma unroll
    for (int n = 0; n < LOADS; ++n) {
      if (first + n * blockDim.x < count) target[first + n * blockDim.x] = unit[n];
    }
  }
  __syncthreads();
}

INLINE TiledRow tiled_row(const Forest& forest, const Batch& batch, const TilePosition& position) {
  Key* tile = in_shared<Key>(batch.layout.tile);
  load_tile(forest.reader, batch, position, tile);
  return {tile + position.row, batch.layout.column_bytes};
}

// The parts of a group take turns at stages of bundles, and the slices at the bundles of a stage.
// Every thread has its own sum for each output, so only staging the trees needs a barrier.
template <int WALKS, bool STAGED, class Row>
INLINE void sum_by_thread(const Forest& forest, const Batch& batch, const TilePosition& position, const Row& row) {
  const Layout& layout = batch.layout;
  const Sums<Sum> sums = {region<Sum>(batch, layout.sums), forest.response.n_outputs, layout.thread_shift};
  const Real* cells = cells_of(forest, batch, position.first_row + position.row);
  Node* staged = in_shared<Node>(STAGED ? layout.work : 0);
  sums.clear();

  // Bundles come ordered by output, so a run of scalar leaves stays in a register.
  u32 run_output = 0;
  Sum run = 0;
  for (u32 start = blockIdx.y * layout.stage_size; start < forest.n_bundles; start += gridDim.y * layout.stage_size) {
    const u32 stop = min(start + layout.stage_size, forest.n_bundles);
    const u32 origin = STAGED ? forest.bundles[start].at[0] : 0;
    if (STAGED) {
      const Unit* source = reinterpret_cast<const Unit*>(forest.nodes) + origin / sizeof(Unit);
      copy_stage(reinterpret_cast<Unit*>(staged), source, (forest.bundles[stop].at[0] - origin) / sizeof(Unit));
    }
    for (u32 bundle = start + position.slice; position.live() && bundle < stop; bundle += position.slices) {
      const u32 output = forest.bundle_output[bundle];
      const Bundle leaves = walk_bundle<WALKS>(forest, STAGED ? staged : forest.nodes, origin, row, bundle);
      if (VECTOR_LEAVES) {
#pragma unroll 2
        for (u32 k = 0; k < forest.width; ++k) sums(output + k, threadIdx.x) += bundle_term(forest, cells, leaves, k);
      } else {
        if (output != run_output) {
          sums(run_output, threadIdx.x) = run;
          run_output = output;
          run = 0;
        }
        run += bundle_term(forest, cells, leaves, 0);
      }
    }
    if (STAGED) __syncthreads();
  }
  if (!VECTOR_LEAVES) sums(run_output, threadIdx.x) = run;
  finish(forest, batch, position, sums);
}

// Rows in shared memory, trees through the caches. With few rows, slices and parts spread the trees.
KERNEL tiled(const Forest forest, const Batch batch) {
  const TilePosition position(batch, group_of_block(batch));
  sum_by_thread<BUNDLE, false>(forest, batch, position, tiled_row(forest, batch, position));
}

// Rows and trees in shared memory, for tiles tall enough to repay copying the trees.
KERNEL staged(const Forest forest, const Batch batch) {
  const TilePosition position(batch, group_of_block(batch));
  sum_by_thread<BUNDLE, true>(forest, batch, position, tiled_row(forest, batch, position));
}

// A lockstep lasts as long as its longest walk, so deep, lopsided trees go two at a time.
KERNEL deep(const Forest forest, const Batch batch) {
  const TilePosition position(batch, group_of_block(batch));
  sum_by_thread<2, false>(forest, batch, position, tiled_row(forest, batch, position));
}

// Rows read where they lie, for those too wide to be worth a tile.
KERNEL direct(const Forest forest, const Batch batch) {
  const TilePosition position(batch, group_of_block(batch));
  sum_by_thread<BUNDLE, false>(forest, batch, position, DirectRow{cells_of(forest, batch, position.first_row + position.row)});
}

// For many outputs: one sum per row and output rather than per thread, each with a single writer.
KERNEL classes(const Forest forest, const Batch batch) {
  const TilePosition position(batch, group_of_block(batch));
  const u32 n_outputs = forest.response.n_outputs;
  const Sums<Sum> sums = {region<Sum>(batch, batch.layout.sums), n_outputs, batch.layout.row_shift};
  sums.clear();
  const TiledRow row = tiled_row(forest, batch, position);
#if VECTOR_LEAVES
  // Each slice walks a bundle and posts its leaves. Then neighbouring threads read neighbouring values of them.
  Bundle* posted = in_shared<Bundle>(batch.layout.work);
  for (u32 start = blockIdx.y * position.slices; start < forest.n_bundles; start += gridDim.y * position.slices) {
    const u32 count = min(position.slices, forest.n_bundles - start);
    if (position.live() && position.slice < count) {
      posted[threadIdx.x] = walk_bundle<BUNDLE>(forest, forest.nodes, 0, row, start + position.slice);
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < position.live_rows * n_outputs; i += blockDim.x) {
      const u32 tile_row = i / n_outputs, output = i % n_outputs;
      Sum total = 0;
      for (u32 slice = 0; slice < count; ++slice) {
        const u32 k = output - forest.bundle_output[start + slice];
        if (k < forest.width) total += bundle_term(forest, nullptr, posted[slice * position.tile_rows + tile_row], k);
      }
      sums(output, tile_row) += total;
    }
    __syncthreads();
  }
#else
  // Each slice walks all the trees of its own outputs.
  const Real* cells = cells_of(forest, batch, position.first_row + position.row);
  const u32 first = blockIdx.y * position.slices + position.slice;
  for (u32 output = first; position.live() && output < n_outputs; output += gridDim.y * position.slices) {
    Sum total = 0;
    for (u32 bundle = forest.output_start[output]; bundle < forest.output_start[output + 1]; ++bundle) {
      total += bundle_term(forest, cells, walk_bundle<BUNDLE>(forest, forest.nodes, 0, row, bundle), 0);
    }
    sums(output, position.row) = total;
  }
#endif
  finish(forest, batch, position, sums);
}

enum TreeForm { LEAF_NUMBERS, LEAF_VALUES };

// An answer for every row and tree. Writing those is the cost, so neighbouring threads take neighbouring trees.
KERNEL each_tree(const Forest forest, const Batch batch) {
  const TilePosition position(batch, group_of_block(batch));
  const u32 n_pairs = position.live_rows * forest.n_trees;
  for (u32 i = blockIdx.y * blockDim.x + threadIdx.x; i < n_pairs; i += gridDim.y * blockDim.x) {
    const DirectRow row = {cells_of(forest, batch, position.first_row + i / forest.n_trees)};
    const i64 pair = position.first_row * forest.n_trees + i;
    u32 leaf = forest.tree_root[i % forest.n_trees];
    walk<1>(forest.reader, forest.nodes, row, &leaf);
    if (batch.form == LEAF_NUMBERS) {
      static_cast<int*>(batch.out)[pair] = forest.numbers[leaf];
      continue;
    }
    Real* out = static_cast<Real*>(batch.out) + pair * forest.width;
#if LINEAR_LEAVES
    *out = Real(linear_value(forest, row.cells, leaf));
#else
    for (u32 k = 0; k < forest.width; ++k) out[k] = Real(forest.values[u64(leaf) * forest.width + k]);
#endif
  }
}
