// How one slice of an operand lies in shared memory, and how the copy engine brings it there.
#pragma once
#include "hopper.cuh"

// The slice has LINES lines. It keeps the order that it has in global memory, in runs of 128 bytes,
// which are WIDTH elements. If ALONG_K, each line is one run. Otherwise the slice is a row of boxes,
// each WIDTH lines wide and RUNS deep in k.
template <int LINES, int WIDTH, int RUNS, bool ALONG_K>
struct Boxes {
  static constexpr int COUNT = (LINES + WIDTH - 1) / WIDTH;
  static constexpr int BYTES = 128 * (ALONG_K ? LINES : COUNT * RUNS);

  // For a, whose box has no more lines than it has: the copy engine fills a line with zeros at less
  // than half the speed at which it copies one. What the other lines hold reaches no result.
  static __device__ int bytes_of(int lines) { return ALONG_K ? 128 * min(lines, LINES) : BYTES; }

  // Each of SHARERS blocks calls this with its rank, and copies its share for all of them.
  template <int SHARERS>
  static __device__ void load(unsigned to, const TensorMap& map, int line, int slice, int2 matrix,
                              int rank, unsigned barrier) {
    if constexpr (ALONG_K) {
      constexpr int SHARE = LINES / SHARERS;
      int4 at = {slice * WIDTH, line + rank * SHARE, matrix.x, matrix.y};
      load_box<SHARERS>(to + rank * SHARE * 128, map, at, barrier);
    } else {
#pragma unroll
      for (int first = 0; first < COUNT; first += SHARERS) {
        int box = first + rank;
        int4 at = {line + box * WIDTH, slice * RUNS, matrix.x, matrix.y};
        if (box < COUNT) load_box<SHARERS>(to + box * RUNS * 128, map, at, barrier);
      }
    }
  }
};
