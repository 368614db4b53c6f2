// Adds up what the slices of a block, and the parts of a group, found for each row.
// The order is fixed by the launch's config alone, so answers repeat bit for bit.

// Slot `s` of tile row `r` is at `at[(s << shift) + r]`. Where every thread has slots of its own,
// `shift` is the block's thread_shift, and the other slices' copies of the slot follow.
template <class T>
struct Sums {
  T* at;
  u32 n_slots;
  int shift;

  INLINE T& operator()(u32 slot, u32 owner) const { return at[(slot << shift) + owner]; }

  // Each thread clears the entries that it will own if `shift` is thread_shift.
  INLINE void clear() const {
    for (u32 i = threadIdx.x; i < n_slots << shift; i += blockDim.x) at[i] = 0;
  }
};

// Folds the copies in half until one is left.
template <class T>
INLINE void fold_slices(const Batch& batch, const Sums<T>& sums) {
  __syncthreads();
  for (int shift = sums.shift - 1; shift >= batch.layout.row_shift; --shift) {
    const u32 half = 1u << shift;
    for (u32 i = threadIdx.x; i < sums.n_slots << shift; i += blockDim.x) {
      sums(i >> shift, i & (half - 1)) += sums(i >> shift, (i & (half - 1)) + half);
    }
    __syncthreads();
  }
}

// Leaves the group's totals with one of its blocks, and says whether that is this one.
// Every part publishes its totals and takes a ticket. Whichever is last adds them all, in part order.
template <class T>
INLINE bool gather(const Batch& batch, const Sums<T>& sums) {
  fold_slices(batch, sums);
  const u32 last = gridDim.y - 1;
  if (last == 0) return true;

  const int shift = batch.layout.row_shift;
  const u32 count = sums.n_slots << shift, row_mask = (1u << shift) - 1;
  T* mine = in_scratch<T>(batch, batch.layout.partial, blockIdx.y);
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) mine[i] = sums(i >> shift, i & row_mask);
  __threadfence();
  __syncthreads();
  // atomicInc wraps to zero after `last`, which readies the ticket for the next launch.
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(batch.tickets + blockIdx.x, last) == last)) return false;
  __threadfence();

  // Loads that stand in one basic block, with no test between them, are in flight together.
  constexpr u32 LOADS = 8;
  const T* totals = in_scratch<T>(batch, batch.layout.partial, 0);
  const u64 stride = batch.layout.block_scratch / sizeof(T);
#pragma unroll 1
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
    T total = 0;
#pragma unroll 1
    for (u32 first = 0; first <= last; first += LOADS) {
      T term[LOADS];
#pragma unroll
      for (u32 n = 0; n < LOADS; ++n) term[n] = __ldcg(totals + min(first + n, last) * stride + i);
#pragma unroll
      for (u32 n = 0; n < LOADS; ++n) total += first + n <= last ? term[n] : 0;
    }
    sums(i >> shift, i & row_mask) = total;
  }
  __syncthreads();
  return true;
}
