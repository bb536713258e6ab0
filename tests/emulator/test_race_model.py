"""Random programs of shared accesses and barriers, judged by the emulator and by brute force."""

import itertools
import random

import numpy as np
import pytest

import gpulib

THREADS = 128

# Each step reads from a table what its thread is to do, so that one kernel runs every program.
SOURCE = """
enum { REST, READ_BYTE, READ_WORD, WRITE_BYTE, WRITE_WORD, ADD, SYNC_WARP, SYNC_HALF, SYNC_BLOCK };

__global__ void steps(const int* actions, const int* places, int count, int* out) {
  __shared__ int words[128];
  char* bytes = reinterpret_cast<char*>(words);
  words[threadIdx.x] = 0;
  __syncthreads();
  int seen = 0;
#pragma unroll 1
  for (int step = 0; step < count; step++) {
    int at = (blockIdx.x * count + step) * 128 + threadIdx.x;
    int action = actions[at], place = places[at];
    int value = 1 + threadIdx.x % 8 + threadIdx.x / 32 * 8 + 32 * step;
    if (action == READ_BYTE) seen += bytes[place];
    if (action == READ_WORD) seen += words[place / 4];
    if (action == WRITE_BYTE) bytes[place] = value;
    if (action == WRITE_WORD) words[place / 4] = value * 0x01010101;
    if (action == ADD) atomicAdd(words + place / 4, 1);
    if (action == SYNC_WARP) __syncwarp();
    if (action == SYNC_HALF)
      asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 64) : "memory");
    if (action == SYNC_BLOCK) __syncthreads();
  }
  out[blockIdx.x * 128 + threadIdx.x] = seen;
}
"""
REST, READ_BYTE, READ_WORD, WRITE_BYTE, WRITE_WORD, ADD, SYNC_WARP, SYNC_HALF, SYNC_BLOCK = range(9)
STEPS = 7


def draw_block(draw):
    """Four steps in which a few threads crowd two words, with a sync or none between them."""
    actions, places = np.zeros((2, STEPS, THREADS), np.int32)
    warps = draw.choice([1, 2, 4])
    threads = [32 * draw.randrange(warps) + lane for lane in draw.sample(range(8), 4)]
    for step, thread in itertools.product(range(0, STEPS, 2), threads):
        actions[step, thread] = draw.choices(range(6), [24, 3, 3, 2, 1, 1])[0]
        places[step, thread] = draw.randrange(8)
    for step in range(1, STEPS, 2):
        actions[step] = draw.choice([REST, SYNC_WARP, SYNC_WARP, SYNC_HALF, SYNC_BLOCK])
    return actions, places


def races(actions, places):
    def touched(step, thread):
        place = places[step, thread]
        whole = actions[step, thread] not in (READ_BYTE, WRITE_BYTE)
        return set(range(place & ~3, (place & ~3) + 4)) if whole else {place}

    accesses = np.argwhere((actions > REST) & (actions <= ADD)).tolist()
    for (early, one), (late, other) in itertools.combinations(accesses, 2):
        pair, between = {actions[early, one], actions[late, other]}, actions[early:late, 0]
        ordered = SYNC_BLOCK in between or SYNC_WARP in between and one // 32 == other // 32
        ordered |= SYNC_HALF in between and one // 64 == other // 64
        harmless = one == other or pair <= {READ_BYTE, READ_WORD} or pair == {ADD}
        if not ordered and not harmless and touched(early, one) & touched(late, other):
            return True
    return False


@pytest.mark.parametrize("seed", range(120))
def test_a_race_is_found_exactly_where_there_is_one(emulator, seed):
    draw = random.Random(seed)
    blocks = [draw_block(draw) for _ in range(1 + seed % 2)]
    actions, places = (gpulib.asarray(np.stack(table)) for table in zip(*blocks, strict=True))
    out = gpulib.empty(len(blocks) * THREADS, "i4")
    gpulib.Kernel(SOURCE, "steps")(len(blocks), THREADS, (actions, places, STEPS, out))
    try:
        gpulib.synchronize()
        found = None
    except gpulib.DeviceError as error:
        found = error.fault.kind
    assert found == ("race" if any(races(*block) for block in blocks) else None)
