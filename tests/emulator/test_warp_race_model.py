"""Random programs in which whole warps access rows, single cells and strides, against brute force.

Machine code has a short cut for each of those shapes. The other models move a few threads only.
"""

import random

import numpy as np
import pytest

import gpulib
from gpulib.runtime.backend import get_backend

THREADS, WORDS, STEPS = 64, 512, 7
ACTIONS = ["REST", "READ", "READ_FOUR", "WRITE", "WRITE_FOUR", "ADD", "HALF", "WARP", "BLOCK"]
REST, READ, READ_FOUR, WRITE, WRITE_FOUR, ADD, HALF, WARP, BLOCK = range(len(ACTIONS))
MEETING = {HALF: 16, WARP: 32, BLOCK: THREADS}  # so many threads each

SOURCE = f"""
enum {{ {", ".join(ACTIONS)} }};

__global__ void steps(const int* actions, const int* places, int* global, int* out) {{
  [[maybe_unused]] __shared__ __align__(16) int shared[{WORDS}];
  int t = threadIdx.x, seen = 0, *words = MEMORY;
  for (int i = t; i < {WORDS}; i += {THREADS}) shared[i] = 0;
  __syncthreads();
#pragma unroll 1
  for (int step = 0; step < {STEPS}; step++) {{
    int at = step * {THREADS} + t, action = actions[at], *word = words + places[at], value = at + 1;
    if (action == READ) seen += *word;
    if (action == READ_FOUR) {{ int4 v = *(int4*)word; seen += v.x + v.y + v.z + v.w; }}
    if (action == WRITE) *word = value;
    if (action == WRITE_FOUR) *(int4*)word = {{value, value, value, value}};
    if (action == ADD) atomicAdd(word, 0);
    if (action == HALF) __syncwarp(0xffffu << (t & 16));
    if (action == WARP) __syncwarp();
    if (action == BLOCK) __syncthreads();
  }}
  out[t] = seen;
}}
"""


def draw_program(draw):
    actions, places = np.zeros((2, STEPS, THREADS), np.int32)
    t = np.arange(THREADS)
    usual = draw.choice([t, t, 4 * t, t[::-1]])
    for step in range(0, STEPS, 2):
        action = draw.choice([READ, READ, READ_FOUR, WRITE, WRITE, WRITE_FOUR, ADD])
        unusual = [usual[t ^ 1], usual[t ^ 16], usual[t ^ 32], 0 * t, usual[t // 32 * 32], t + 256]
        places[step] = usual if draw.random() < 0.5 else draw.choice(unusual)
        if action in (READ_FOUR, WRITE_FOUR) and (places[step] % 4).any():
            places[step] = places[step] * 4 % WORDS
        taking_part = draw.choice([t >= 0, t >= 0, t < 32, t % 2 == 0, t == draw.randrange(64)])
        actions[step] = action * taking_part
    for step in range(1, STEPS, 2):
        actions[step] = draw.choice([REST, HALF, WARP, WARP, BLOCK, BLOCK])
    return actions, places


def races(actions, places):
    touches = {}
    for step, thread in np.argwhere((actions > REST) & (actions <= ADD)).tolist():
        action, first = actions[step, thread], places[step, thread]
        for word in range(first, first + (4 if action in (READ_FOUR, WRITE_FOUR) else 1)):
            for early, other, theirs in touches.setdefault(word, []):
                size = max((MEETING.get(one, 1) for one in actions[early:step, 0]), default=1)
                harmless = {action, theirs} <= {READ, READ_FOUR} or action == theirs == ADD
                if thread // size != other // size and not harmless:
                    return True
            touches[word].append((step, thread, action))
    return False


def verdicts(memory, seeds):
    """Each is the model's and the emulator's."""
    kernel, backend = gpulib.Kernel(SOURCE.replace("MEMORY", memory), "steps"), get_backend()
    for seed in seeds:
        program = draw_program(random.Random(seed))
        arrays = (*program, np.zeros(WORDS, "i4"), np.zeros(THREADS, "i4"))
        kernel(1, THREADS, [gpulib.asarray(array) for array in arrays])
        fault = backend.fault()
        backend.reset()
        yield "race" if races(*program) else None, fault and fault.kind


@pytest.mark.parametrize("memory", ["shared", "global"])
def test_a_race_is_found_exactly_where_there_is_one(emulator, monkeypatch, memory):
    monkeypatch.setattr("gpulib.runtime.backends.cpu.with_variables", lambda _, fault: fault)
    model, found = zip(*verdicts(memory, range(400)), strict=True)
    assert found == model and 0.15 < model.count(None) / len(model) < 0.85
