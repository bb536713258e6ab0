#include <mma.h>
using namespace nvcuda::wmma;
using Sums = fragment<accumulator, 8, 8, 32, int>;

// expect(partial_warp, threads=1, thread=0, says="only 1 reached it")
KERNEL(wmma_with_one_thread) {
  Sums c;
  fill_fragment(c, 1);
  store_matrix_sync(y, c, 8, mem_row_major);  // fault
}

// expect(partial_warp, threads=48, thread=32, says="not a multiple of 32")
KERNEL(wmma_with_a_warp_and_a_half) {
  Sums c;
  fill_fragment(c, 1);
  store_matrix_sync(y, c, 8, mem_row_major);  // fault
}

// expect(partial_warp, threads=32, thread=0, says="only 20 reached it")
KERNEL(wmma_in_a_branch) {
  Sums c;
  fill_fragment(c, 1);
  if (ME < 20) store_matrix_sync(y, c, 8, mem_row_major);  // fault
}

// expect(misaligned_address, threads=32, argument="y", code=None, says="WMMA tile starts at byte 4")
KERNEL(wmma_tile_off_its_alignment) {
  Sums c;
  load_matrix_sync(c, y + 1, 8, mem_row_major);  // fault
  store_matrix_sync(fresh, c, 8, mem_row_major);
}

// expect(illegal_address, threads=32, argument="y")
KERNEL(wmma_tile_past_the_end) {
  Sums c;
  load_matrix_sync(c, y + 8, 8, mem_row_major);  // fault
  store_matrix_sync(fresh, c, 8, mem_row_major);
}

// expect(uninitialized_read, threads=32, argument="fresh")
KERNEL(wmma_tile_never_written) {
  Sums c;
  load_matrix_sync(c, fresh, 8, mem_row_major);  // fault
  c.x[0] *= 3;
  store_matrix_sync(y, c, 8, mem_row_major);  // other
}
