// From a tile's totals to its answers: the base, the divisor and the link function.

// Float32 rows usually sum in 64-bit fixed point, which is exact in any order and, unlike double
// precision, fast on every card.
typedef SUM Sum;

enum Form { MARGIN, VALUE, PAIR, CLASSES };
enum Link { IDENTITY, SIGMOID, SOFTMAX, EXP, SOFTPLUS, SIGNED_SQUARE, STEP };

// Packed by `pack_forest`.
struct Response {
  const double* base;
  const double* divisor;
  double unit;  // what a Sum of one is worth
  double link_scale;
  int link;
  u32 n_outputs;
};

INLINE float exponential(float x) { return expf(x); }
INLINE double exponential(double x) { return exp(x); }
INLINE float log_one_plus(float x) { return log1pf(x); }
INLINE double log_one_plus(double x) { return log1p(x); }

// Any link but softmax.
INLINE Real apply_link(int link, double scaled) {
  const Real x = Real(scaled), magnitude = x < 0 ? -x : x;
  switch (link) {
    case SIGMOID: return 1 / (1 + exponential(-x));
    case EXP: return exponential(x);
    case SOFTPLUS: return (x > 0 ? x : 0) + log_one_plus(exponential(-magnitude));
    case SIGNED_SQUARE: return x * magnitude;
    case STEP: return scaled > 0;
    default: return x;
  }
}

// The largest, or the sum, of the values that a row's threads bring. The walk is over, so they meet
// where the tile was.
template <bool LARGEST>
INLINE double across_slices(const Batch& batch, const TilePosition& position, double value) {
  if (position.slices == 1) return value;
  double* values = in_shared<double>(batch.layout.tile);
  values[threadIdx.x] = value;
  __syncthreads();
  for (u32 half = blockDim.x / 2; half >= position.tile_rows; half /= 2) {
    if (threadIdx.x < half) {
      const double other = values[threadIdx.x + half];
      values[threadIdx.x] = value = LARGEST ? fmax(value, other) : value + other;
    }
    __syncthreads();
  }
  value = values[position.row];
  __syncthreads();
  return value;
}

INLINE Sums<double> as_doubles(const Sums<Sum>& sums) {
  return {reinterpret_cast<double*>(sums.at), sums.n_slots, sums.shift};
}

// A row's outputs are dealt out to its slices. Answers are written once and never read back, since
// they may be in host memory. For CLASSES, the margins only take the place of the sums.
INLINE void respond(const Response& response, const Batch& batch, const TilePosition& position, const Sums<Sum>& sums) {
  const u32 n_outputs = position.live() ? response.n_outputs : 0;
  const i64 row = position.first_row + position.row;
  const double* base = batch.base_margin ? batch.base_margin + row * response.n_outputs : response.base;
  Real* out = static_cast<Real*>(batch.out) + row * (batch.form == PAIR ? 2 : response.n_outputs);
  const bool softmax = batch.form != MARGIN && batch.form != CLASSES && response.link == SOFTMAX;
  const Sums<double> kept = as_doubles(sums);
  const auto write = [&](u32 output, Real value) {
    if (batch.form == PAIR) out[0] = 1 - value;
    out[output + (batch.form == PAIR)] = value;
  };

  double largest = -1.7976931348623157e308;
  for (u32 output = position.slice; output < n_outputs; output += position.slices) {
    double margin = double(sums(output, position.row)) * response.unit;
    if (response.divisor[output] != 1) margin /= response.divisor[output];
    margin += base[output];
    const double scaled = margin * response.link_scale;
    if (batch.form == CLASSES) {
      kept(output, position.row) = margin;
    } else if (softmax) {
      kept(output, position.row) = scaled;
      largest = fmax(largest, scaled);
    } else {
      write(output, batch.form == MARGIN ? Real(margin) : apply_link(response.link, scaled));
    }
  }
  if (!softmax) return;

  largest = across_slices<true>(batch, position, largest);
  double total = 0;
  for (u32 output = position.slice; output < n_outputs; output += position.slices) {
    total += kept(output, position.row) = exponential(Real(kept(output, position.row) - largest));
  }
  total = across_slices<false>(batch, position, total);
  for (u32 output = position.slice; output < n_outputs; output += position.slices) {
    write(output, Real(kept(output, position.row)) / Real(total));
  }
}
