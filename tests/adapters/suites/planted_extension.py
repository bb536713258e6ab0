"""Each test fails, for the bug at the line of `inline_extension.py` that has the test's name."""

import torch
from inline_extension import extension

KERNELS = {
    "illegal_address": "shift",
    "misaligned_address": "copy_by_fours",
    "device_assert": "positive",
    "race": "reverse",
    "uninitialized_read": "total",
    "partial_warp": "neighbour",
    "nan": "logarithm",
    "division_by_zero": "quotient",
    "deadlock": "wait_twice",
    "launch_error": "wide",
    "illegal_address_in_a_copy": "copy",
}


def compare(kernel):
    x = torch.arange(1.0, 101.0, device="cuda")
    expected = extension().run(kernel, x, False).cpu()
    got = extension().run(kernel, x, True)  # the launch
    assert torch.equal(got.cpu(), expected)


for name, kernel in KERNELS.items():
    globals()[f"test_{name}"] = lambda kernel=kernel: compare(kernel)
