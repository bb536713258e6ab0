"""Replaying launches as a GPU's capture holds them. The captures are built here, with no GPU."""

import struct
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from triage_tools import X, sample

from gpulib.capture.memory import POISON
from gpulib.capture.replay import chosen_blocks, replay_samples
from gpulib.faults import CheckOptions, check_options

ELSEWHERE = X + (1 << 30)


def replayed(one, checks=None, seconds=60):
    return replay_samples([one], checks or CheckOptions(), seconds)


INDEX = "blockIdx.x * 256 + threadIdx.x"


def test_a_sample_of_blocks_has_the_last_and_a_constant_has_its_value():
    variables = {"shift": struct.pack("i", 1)}
    one = sample(f"x[{INDEX} + shift] = 1;", np.ones(256_000, "f4"), 1000, variables)
    fault = replayed(one, seconds=0).fault
    assert (fault.kind, fault.block, fault.argument) == ("illegal_address", (999, 0, 0), "x")
    assert "float32[256000]" in fault.message and fault.python_line.file == "main.py"


def test_time_that_is_left_goes_to_more_blocks():
    one = sample(f"x[{INDEX}] = 1;\nassert(blockIdx.x != 4);", np.ones(51200, "f4"), 200)
    hurried = replayed(one, seconds=0)
    assert hurried.fault is None and 0 < hurried.blocks[one] < 200
    assert replayed(one).fault.kind == "device_assert"


def test_poison_is_unwritten_memory_and_can_be_allowed():
    values = np.ones(256, "f4")
    values.view("u4")[77] = POISON
    one = sample("x[threadIdx.x] += 1;", values)
    fault = replayed(one).fault
    assert (fault.kind, fault.thread) == ("uninitialized_read", (77, 0, 0))
    allowed = replayed(one, check_options(allow="uninitialized_read"))
    assert allowed.fault is None and [each.kind for each in allowed.warnings] == [fault.kind]


@pytest.mark.parametrize("target", [X + 8, ELSEWHERE])
def test_a_pointer_in_memory_is_moved_and_one_that_was_missed_is_no_alarm(target):
    body = "if (threadIdx.x == 0) **(float**)x = 1;"
    one = sample(body, np.array([target, 0], "u8"), pointers={0: target})
    replays = replayed(one)
    assert replays.fault is None and ("k" in replays.skipped) == (target == ELSEWHERE)


def test_a_pointer_that_the_kernel_itself_freed_is_a_fault():
    body = "volatile char* p = (char*)malloc(8); p[0] = 1; free((void*)p); x[threadIdx.x] = p[0];"
    assert replayed(sample(body, np.ones(256, "f4"))).fault.kind == "illegal_address"


def test_a_block_that_waits_for_one_outside_the_sample_is_no_deadlock():
    body = """int* arrived = (int*)x;
    if (threadIdx.x == 0) { atomicAdd(arrived, 1); while (atomicAdd(arrived, 0) < gridDim.x); }"""
    replays = replayed(sample(body, np.zeros(1, "f4"), 40), seconds=0)
    assert replays.fault is None and list(replays.blocks.values()) == [40]


@given(st.tuples(*[st.integers(1, 40)] * 3), st.integers(2, 64))
def test_the_chosen_blocks_lie_in_the_grid_and_hold_its_ends(grid, count):
    blocks = chosen_blocks(grid, count)
    if prod(grid) <= count:
        assert blocks is None
    else:
        assert blocks == sorted(set(blocks)) and count // 2 <= len(blocks) <= count + 9
        assert (blocks[0], blocks[-1]) == (0, prod(grid) - 1) and grid[0] - 1 in blocks
