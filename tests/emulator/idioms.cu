// Correct ways for threads to share global memory. Each follows its launch and what out[0] must be.
// x[i] = 1, and `cells` and `out` start as zeros; each has 2**18 elements.
#include <cooperative_groups.h>
#include <cuda/atomic>
#define KERNEL(name) extern "C" __global__ void name(int* x, int* cells, int* out)
#define ME int(threadIdx.x)
#define GID int(blockIdx.x * blockDim.x + threadIdx.x)
constexpr unsigned FULL = 0xffffffff;

// launch(700, 64, gives=700)
KERNEL(last_block_as_in_the_programming_guide) {
  __shared__ bool last;
  __shared__ int total;
  if (ME == 0) {
    out[blockIdx.x] = x[GID];
    __threadfence();
    last = atomicInc((unsigned*)cells, gridDim.x) == gridDim.x - 1;
    total = 0;
  }
  __syncthreads();
  if (!last) return;
  for (int i = ME; i < gridDim.x; i += blockDim.x) atomicAdd(&total, out[i]);
  __syncthreads();
  if (ME == 0) {
    out[0] = total;
    cells[0] = 0;
  }
}

// launch(6, 64, gives=384)
KERNEL(every_thread_fences_and_one_takes_the_ticket) {
  x[GID] += cells[1];
  __threadfence();
  __syncthreads();
  bool last = __syncthreads_or(ME == 0 && atomicAdd(cells, 1) == gridDim.x - 1);
  for (int i = ME; last && i < gridDim.x * 64; i += 64) atomicAdd(out, x[i]);
}

// launch(5, 64, gives=320)
KERNEL(last_warp_told_by_a_shuffle) {
  x[GID] += cells[1];
  __threadfence();
  __syncwarp();
  int ticket = ME % 32 == 0 ? atomicAdd(cells, 1) : 0;
  if (__shfl_sync(FULL, ticket, 0) < gridDim.x * 2 - 1) return;
  for (int i = ME % 32; i < gridDim.x * 64; i += 32) atomicAdd(out, x[i]);
}

// launch(600, 64, gives=7)
KERNEL(flag_polled_by_the_first_block_and_reset) {
  volatile int* flag = cells;
  if (GID == gridDim.x * 64 - 1) {
    x[0] = 7;
    __threadfence();
    *flag = 1;
  } else if (GID == 0) {
    while (!*flag) {}
    out[0] = x[0];
    cells[0] = 0;
  }
}

// launch(2, 1, gives=20)
KERNEL(ping_pong) {
  volatile int* turn = cells;
  for (int round = blockIdx.x; round < 20; round += 2) {
    while (*turn != round) {}
    __threadfence();
    out[0] += 1;
    __threadfence();
    *turn = round + 1;
  }
}

// launch(40, 1, gives=5)
KERNEL(handed_down_a_chain) {
  cuda::atomic_ref<int, cuda::thread_scope_device> mine(cells[GID + 1]), before(cells[GID]);
  if (GID == 0) x[0] = 5;
  while (GID && !before.load(cuda::memory_order_acquire)) {}
  if (GID == gridDim.x - 1) out[0] = x[0];
  mine.store(1, cuda::memory_order_release);
}

// launch(70, 1024, gives=70)
KERNEL(decoupled_look_back) {
  volatile int *status = cells, *aggregate = cells + 1000, *inclusive = cells + 2000;
  if (ME) return;
  int tile = blockIdx.x, own = x[GID], before = 0;
  aggregate[tile] = own;
  __threadfence();
  status[tile] = 1;
  for (int back = tile - 1; back >= 0;) {
    int state = status[back];
    if (!state) continue;
    __threadfence();
    before += state == 2 ? inclusive[back] : aggregate[back];
    back = state == 2 ? -1 : back - 1;
  }
  inclusive[tile] = before + own;
  __threadfence();
  status[tile] = 2;
  if (tile == gridDim.x - 1) out[0] = before + own;
}

// launch(100, 32, gives=100)
KERNEL(look_back_with_the_value_in_the_flag) {
  auto words = reinterpret_cast<unsigned long long*>(cells);
  if (ME) return;
  int tile = blockIdx.x, before = 0;
  __stcg(words + tile, 1ull << 32 | x[GID]);
  for (int back = tile - 1; back >= 0; back--) {
    unsigned long long word;
    do {
      __threadfence_block();
      word = __ldcg(words + back);
    } while (!word);
    before += int(word);
    if (word >> 32 == 2) break;
  }
  __stcg(words + tile, 2ull << 32 | before + x[GID]);
  if (tile == gridDim.x - 1) out[0] = before + x[GID];
}

// launch(3, 40, gives=120)
KERNEL(lock_for_every_thread) {
  for (bool done = false; !done;)
    if (atomicCAS(cells, 0, 1) == 0) {
      __threadfence();
      out[0] += 1;
      __threadfence();
      atomicExch(cells, 0);
      done = true;
    }
}

// launch(40, 64, gives=40)
KERNEL(lock_for_a_whole_block) {
  if (ME == 0) while (atomicCAS(cells, 0, 1)) {}
  __syncthreads();
  __threadfence();
  out[ME] += 1;
  __threadfence();
  __syncthreads();
  if (ME == 0) atomicExch(cells, 0);
}

// launch(4, 40, gives=40)
KERNEL(lock_of_block_scope_within_each_block) {
  while (atomicCAS_block(cells + blockIdx.x, 0, 1)) {}
  __threadfence_block();
  out[blockIdx.x] += 1;
  __threadfence_block();
  atomicExch_block(cells + blockIdx.x, 0);
}

// launch(1, 40, gives=40)
KERNEL(lock_in_shared_memory) {
  __shared__ int lock;
  if (ME == 0) lock = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence_block();
  out[0] += 1;
  __threadfence_block();
  atomicExch(&lock, 0);
}

// launch(40, 64, gives=2559)
KERNEL(plain_read_that_seeds_a_swap) {
  float* cell = reinterpret_cast<float*>(cells);
  float seen = *cell;
  while (seen < GID) {
    int old = atomicCAS(cells, __float_as_int(seen), __float_as_int(float(GID)));
    if (old == __float_as_int(seen)) break;
    seen = __int_as_float(old);
  }
  atomicMax(out, GID);
}

// launch(900, 64, gives=1)
KERNEL(many_threads_store_the_same_value) {
  if (x[GID]) out[0] = 1;
}

// launch(5, 64, gives=0x03020100)
KERNEL(neighbouring_bytes) {
  reinterpret_cast<char*>(out)[ME * gridDim.x + blockIdx.x] = ME * gridDim.x + blockIdx.x;
}

// launch(5, 64, gives=2)
KERNEL(exchange_across_barriers) {
  x[GID] += 1;
  __syncwarp();
  cells[GID] = x[GID ^ 1];
  __syncthreads();
  out[GID] = cells[GID ^ 32];
}

// launch(33, 1024, gives=2)
KERNEL(barrier_of_atomics_for_the_grid) {
  x[GID] += 1;
  __syncthreads();
  if (ME == 0) {
    __threadfence();
    atomicAdd(cells, 1);
    while (atomicAdd(cells, 0) < gridDim.x) {}
  }
  __syncthreads();
  out[GID] = x[gridDim.x * 1024 - 1 - GID];
}

// launch(216, 1024, gives=1)
KERNEL(as_many_blocks_at_a_barrier_as_fit) {
  if (ME == 0) {
    atomicAdd(cells, 1);
    while (*static_cast<volatile int*>(cells) < gridDim.x) {}
    out[0] = 1;
  }
  __syncthreads();
}

// launch(140, 256, gives=16, cooperative=True)
KERNEL(stencil_with_a_sync_of_the_grid) {
  int count = gridDim.x * blockDim.x, *from = x, *to = cells;
  for (int step = 0; step < 4; step++) {
    to[GID] = from[(GID + 300) % count] + from[(GID + count - 1) % count];
    cooperative_groups::this_grid().sync();
    int* other = from;
    from = to;
    to = other;
  }
  out[GID] = from[GID];
}

// launch(2, 64, gives=33)
KERNEL(arrival_at_a_barrier_for_all) {
  if (ME >= 32) {
    cells[GID] = ME + 1;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1;" ::: "memory");
    out[GID] = cells[GID + 32];
  }
}

// launch(2, 64, gives=33)
KERNEL(numbered_barrier_at_two_places) {
  if (ME >= 32) {
    cells[GID] = ME + 1;
    asm volatile("bar.sync 1; // producer" ::: "memory");
  } else {
    asm volatile("bar.sync 1; // consumer" ::: "memory");
    out[GID] = cells[GID + 32];
  }
}

// launch(3, 64, gives=1)
KERNEL(returns_before_barriers_in_a_loop) {
  if (GID >= 150) return;
  for (int round = 0; round < 3 * x[0]; round++) {
    if (ME > 60 - round) return;
    cells[GID] = x[GID];
    __syncthreads();
    out[GID] = cells[GID & ~1];
    __syncthreads();
  }
}

// launch(12, 64, gives=12)
KERNEL(lock_whose_loop_has_barriers) {
  __shared__ int held;
  do {
    __syncthreads();
    if (ME == 0) held = atomicCAS(cells, 0, 1);
    __syncthreads();
  } while (held);
  __threadfence();
  out[ME] += 1;
  __threadfence();
  __syncthreads();
  if (ME == 0) atomicExch(cells, 0);
}

// launch(217, 1024, gives=3000)
KERNEL(long_search_that_looks_at_a_flag_in_more_blocks_than_fit) {
  if (ME) return;
  int tries = 0;
  while (tries < 3000 * x[0] && !*(volatile int*)cells) tries++;
  out[blockIdx.x] = tries;
}

// launch(2, 32, gives=3)
struct Padded { char tag; int count; short spare; };
__device__ __noinline__ Padded counted(Padded item) {
  item.count += item.tag;
  return item;
}
KERNEL(struct_with_padding_through_a_call) {
  Padded item;
  item.tag = x[GID], item.count = 2;
  ((Padded*)cells)[GID] = item = counted(item);
  out[GID] = item.count;
}
