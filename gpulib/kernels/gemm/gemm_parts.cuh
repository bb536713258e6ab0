// Adding up a split sum in gemm_hopper.cu, where Python would take longer to launch `gemm_combine`
// than the GPU to run the product.
#pragma once
#include "hopper.cuh"

// The warps that hold the parts of the same 16 rows of a tile meet at a ticket, and then each adds up
// a share of those rows. A ticket counts the warps that have come and those that have left.
//
// No warp may wait for ever: the block that it waits for might only start once its own has ended. So
// it leaves after PATIENCE. The last to come sees from the ticket if any has, and then does every
// share. Whoever does a share adds its parts in the same order, so the result is always the same.
struct Shares {
  int first, end;
};

// Call it once this warp's part is stored. The ticket is zero before, and again after.
__device__ inline Shares meet_other_parts(unsigned* ticket, int part, int parts) {
  constexpr unsigned LEFT = 1 << 16;
  constexpr long long PATIENCE = 1 << 18;  // cycles
  Shares shares = {part, part + 1};
  __syncwarp();
  if (threadIdx.x % 32 == 0) {
    auto add = [&](unsigned amount) {
      unsigned before;
      asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(ticket), "r"(amount) : "memory");
      return before;
    };
    unsigned seen = add(1) + 1;
    if (seen % LEFT == parts && seen >= LEFT) shares = {0, parts};
    for (long long deadline = clock64() + PATIENCE; seen % LEFT != parts && clock64() < deadline;)
      asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(ticket) : "memory");
    seen = add(LEFT);
    if (seen % LEFT != parts) shares = {0, 0};
    if (seen / LEFT == parts - 1) *ticket = 0;
  }
  __syncwarp();
  return {__shfl_sync(~0u, shares.first, 0), __shfl_sync(~0u, shares.end, 0)};
}

// Add up `shares` of a warp's rows, from (top, left) of one matrix on, in packs of WIDTH neighbours.
// `partial` and `c` point at that matrix.
template <Activation F, int WIDTH, class Sum, class Out>
__device__ void add_parts(Shares shares, const Sum* partial, const Out* bias, Out* c, int top, int left,
                          const Product& p) {
  constexpr int ACROSS = COLUMNS / WIDTH, AHEAD = 64 / sizeof(Sum);  // loads in flight
  const int parts = p.parts, packs = min(16, int(p.m) - top) * ACROSS, each = (packs + parts - 1) / parts;
  const int end = min(shares.end * each, packs);
  const long long plane = p.matrices * p.m * p.n;
  auto column = [&](int pack) { return left + pack % ACROSS * WIDTH; };
  auto inside = [&](int pack) { return pack < end && column(pack) < int(p.n); };
  auto place = [&](int pack) { return (top + pack / ACROSS) * p.n + column(pack); };

  // A lane goes through the parts of one pack, then of its next. Its loads run AHEAD of its sums.
  struct Cursor {
    int pack, part;
    __device__ void advance(int parts) {
      if (++part == parts) part = 0, pack += 32;
    }
  } loading = {shares.first * each + int(threadIdx.x % 32), 0}, adding = loading;
  Pack<Sum, WIDTH> sums = {};
#pragma unroll 1
  while (adding.pack < end) {
    Pack<Sum, WIDTH> found[AHEAD] = {};
#pragma unroll
    for (int i = 0; i < AHEAD; ++i, loading.advance(parts))
      if (inside(loading.pack))
        found[i] = *reinterpret_cast<const Pack<Sum, WIDTH>*>(partial + loading.part * plane + place(loading.pack));
#pragma unroll
    for (int i = 0; i < AHEAD; ++i, adding.advance(parts)) {
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) sums.at[j] += found[i].at[j];
      if (adding.part < parts - 1) continue;
      if (inside(adding.pack)) {
        Pack<Out, WIDTH> values;
#pragma unroll
        for (int j = 0; j < WIDTH; ++j)
          values.at[j] = Out(activate<F>(sums.at[j] + bias_at<Sum>(bias, column(adding.pack) + j, p)));
        *reinterpret_cast<Pack<Out, WIDTH>*>(c + place(adding.pack)) = values;
      }
      sums = {};
    }
  }
}
