"""Random programs for global memory, judged by the emulator and by a model with full clocks.

The model keeps, for each thread, the set of all accesses that come before it.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pytest

import gpulib
from gpulib.emulator import scheduler

BLOCKS, THREADS = 3, 64
ACTIONS = [
    "REST",
    "READ_BYTE",
    "READ_WORD",
    "WRITE_BYTE",
    "WRITE_WORD",
    "ADD",
    "ADD_BLOCK",
    "SYNC_WARP",
    "SYNC_BLOCK",
    "FENCE",
    "FENCE_BLOCK",
    "SIGNAL",
    "POLL",
    "TAKE",
]

# Each step reads from a table what its thread is to do, so that one kernel runs every program.
SOURCE = f"""
enum {{ {", ".join(ACTIONS)} }};

__global__ void steps(const int* actions, const int* places, int count, int* words, int* flags,
                      int* out) {{
  char* bytes = reinterpret_cast<char*>(words);
  int me = blockIdx.x * 64 + threadIdx.x, seen = 0;
#pragma unroll 1
  for (int step = 0; step < count; step++) {{
    int at = step * gridDim.x * 64 + me;
    int action = actions[at], place = places[at] & 7, value = places[at] >> 3;
    if (action == READ_BYTE) seen += bytes[place];
    if (action == READ_WORD) seen += words[place / 4];
    if (action == WRITE_BYTE) bytes[place] = value;
    if (action == WRITE_WORD) words[place / 4] = value * 0x01010101;
    if (action == ADD) atomicAdd(words + place / 4, 0);
    if (action == ADD_BLOCK) atomicAdd_block(words + place / 4, 0);
    if (action == SYNC_WARP) __syncwarp();
    if (action == SYNC_BLOCK) __syncthreads();
    if (action == FENCE) __threadfence();
    if (action == FENCE_BLOCK) __threadfence_block();
    if (action == SIGNAL) atomicAdd(flags + place, 1);
    if (action == POLL && *static_cast<volatile int*>(flags + place) < 0) break;
    if (action == TAKE) seen += atomicCAS(flags + place, -1, -2);
  }}
  out[me] = seen;
}}
"""


def draw_program(draw, with_flags):
    """Steps of (action, {thread: place}). Mostly one thread acts; it often passes a baton on."""
    cast = [draw.randrange(BLOCKS) * THREADS + draw.choice([0, 1, 7, 32, 40]) for _ in range(5)]
    steps, thread = [], cast[0]
    for _ in range(draw.randint(2, 6)):
        action = draw.choices(ACTIONS[1:7], [3, 5, 2, 2, 1, 1])[0]
        crowd = [thread, *draw.sample(cast, draw.choice([0, 0, 0, 0, 2]))]
        steps.append((action, {one: draw.randrange(8) for one in crowd}))
        following, flag = draw.choice(cast), draw.randrange(2)
        if with_flags:
            for one in crowd:
                signaller = one
                if draw.random() < 0.3:
                    signaller = one ^ draw.choice([1, 32])
                    steps.append((draw.choice(["SYNC_WARP", "SYNC_BLOCK"]), None))
                steps.append(
                    (draw.choices(["FENCE", "FENCE_BLOCK", "REST"], [12, 1, 1])[0], {signaller: 0})
                )
                steps.append(("SIGNAL", {signaller: flag}))
            poller = following ^ draw.choice([0, 0, 0, 1, 32])
            steps.append((draw.choice(["POLL", "TAKE"]), {poller: flag ^ (draw.random() < 0.05)}))
            steps.append(
                (draw.choices(["FENCE", "FENCE_BLOCK", "REST"], [5, 1, 1])[0], {poller: 0})
            )
            if poller != following:
                steps.append((draw.choice(["SYNC_WARP", "SYNC_BLOCK"]), None))
        else:
            steps.append((draw.choice(["REST", "SYNC_WARP", "SYNC_BLOCK", "SYNC_BLOCK"]), None))
            if draw.random() < 0.7:
                following = thread ^ draw.choice([0, 1, 6, 32])
        thread = following
    return steps


@dataclass
class Thread:
    own: set = field(default_factory=set)  # accesses of its block that come before it
    learnt: set = field(default_factory=set)  # and those that it knows of through flags
    pending: dict = field(default_factory=lambda: defaultdict(set))  # until a fence, by its scope
    fenced: dict = field(default_factory=dict)  # what a flag would carry, by the fence's scope


def races(steps):
    threads, flags, accesses = defaultdict(Thread), defaultdict(list), []

    def meet(party):
        for name in ("own", "learnt"):
            union = set().union(*(getattr(one, name) for one in party))
            for one in party:
                setattr(one, name, set(union))
        for scope in ("near", "far"):
            pending = set().union(*(one.pending[scope] for one in party))
            fenced = [one.fenced[scope] for one in party if scope in one.fenced]
            for one in party:
                one.pending[scope] = set(pending)
                if fenced:
                    one.fenced[scope] = set().union(*fenced)

    def signal(number, flag):
        me = threads[number]
        carried = {scope: known | me.learnt for scope, known in me.fenced.items()}
        flags[flag].append((number // THREADS, carried))

    for action, places in steps:
        if action.startswith("SYNC"):
            size = 32 if action == "SYNC_WARP" else THREADS
            for start in range(0, BLOCKS * THREADS, size):
                meet([threads[number] for number in range(start, start + size)])
        for number, place in sorted((places or {}).items()):
            me, block = threads[number], number // THREADS
            if action.startswith("FENCE"):
                for scope in ["near", "far"] if action == "FENCE" else ["near"]:
                    me.learnt |= me.pending[scope]
                    me.fenced[scope] = me.own | me.fenced.get(scope, set())
            elif action in ("SIGNAL", "POLL", "TAKE"):
                if action != "POLL":
                    signal(number, place)
                for writer, carried in flags[place] if action != "SIGNAL" else ():
                    scope = "near" if writer == block else "far"
                    (me.learnt if action == "POLL" else me.pending[scope]).update(
                        carried.get(scope, ())
                    )
            elif action != "REST":
                start = place if action.endswith("BYTE") else place & ~3
                touched = {start} if action.endswith("BYTE") else set(range(start, start + 4))
                for index, (other, their_block, theirs) in enumerate(accesses):
                    pair = {action, other}
                    atomic = (
                        pair == {"ADD"} or pair <= {"ADD", "ADD_BLOCK"} and their_block == block
                    )
                    harmless = atomic or pair <= {"READ_BYTE", "READ_WORD"}
                    if touched & theirs and not harmless and index not in me.own | me.learnt:
                        return True
                me.own.add(len(accesses))
                accesses.append((action, block, touched))
    return False


def tables(steps):
    actions, places = np.zeros((2, len(steps), BLOCKS * THREADS), np.int32)
    value = 0
    for step, (action, chosen) in enumerate(steps):
        if chosen is None:
            actions[step] = ACTIONS.index(action)
        for thread, place in (chosen or {}).items():
            value += 1  # no two stores agree
            actions[step, thread], places[step, thread] = ACTIONS.index(action), value << 3 | place
    return actions, places


def emulator_finds_race(steps):
    arrays = *tables(steps), np.zeros(2, "i4"), np.zeros(2, "i4"), np.zeros(BLOCKS * THREADS, "i4")
    actions, places, *rest = map(gpulib.asarray, arrays)
    gpulib.Kernel(SOURCE, "steps")(BLOCKS, THREADS, (actions, places, len(steps), *rest))
    backend = gpulib.runtime.backend.get_backend()
    fault = backend.fault()
    backend.reset()
    assert fault is None or (fault.kind, fault.argument) == ("race", "words"), fault
    return fault is not None


SEEDS = range(100)


@pytest.mark.parametrize("way", ["barriers", "barriers, block by block", "flags"])
def test_a_race_is_found_exactly_where_there_is_one(emulator, monkeypatch, way):
    if way == "barriers, block by block":
        monkeypatch.setattr(scheduler, "_blocks_per_batch", lambda run: 1)
    verdicts = []
    for seed in SEEDS:
        steps = draw_program(random.Random(f"{way} {seed}"), way == "flags")
        verdicts.append(races(steps))
        assert emulator_finds_race(steps) == verdicts[-1], (seed, steps)
    assert 0.2 < np.mean(verdicts) < 0.8
