"""A tensor map: the 128 bytes that tell TMA of an array, and of the box that one copy moves.

NVIDIA keeps their layout secret, so the emulator has its own. The fields have the names that
`tensormap.replace` gives them.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from gpulib.faults import EmulatorRefusal

LAYOUT = np.dtype(
    [
        ("global_address", "u8"),
        ("drivers", "u8"),  # a real driver's map has something here
        ("global_stride", "u8", 5),
        ("global_dim", "u8", 5),
        ("box_dim", "u2", 5),
        ("element_stride", "u2", 5),
        ("rank", "u1"),  # less one
        ("elemtype", "u1"),
        ("interleave_layout", "u1"),
        ("swizzle_mode", "u1"),
        ("fill_mode", "u1"),
        ("spare", "u1", 7),
    ]
)
# As a kernel numbers the types, and as `CUtensorMapDataType` does.
_INTEGERS = ["u8", "u16", "u32", "s32", "u64", "s64"]
KINDS = [*_INTEGERS, "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz"]
HOST_KINDS = [*_INTEGERS, "f16", "f32", "f64", "bf16", "f32.ftz", "tf32", "tf32.ftz"]
SWIZZLES = (0, 32, 64, 128)  # in bytes


class TensorMap(NamedTuple):
    """The innermost axis comes first."""

    address: int
    kind: str
    lengths: Sequence[int]
    strides: Sequence[int]  # in bytes, of all axes but the first
    box: Sequence[int]
    steps: Sequence[int]
    swizzle: int = 0
    fills_nan: bool = False

    @property
    def itemsize(self) -> int:
        return int(self.kind.removesuffix(".ftz").lstrip("bfstu")) // 8

    def problem(self) -> str | None:
        """The rule of `cuTensorMapEncodeTiled` that it breaks, if any."""
        if not 1 <= len(self.lengths) <= 5:
            return f"it has {len(self.lengths)} axes, and may have 1 to 5"
        if self.address % 16:
            return f"its array starts {self.address % 16} bytes past a multiple of 16"
        for axis, stride in enumerate(self.strides, 1):
            if stride % 16 or not 0 <= stride < 1 << 40:
                return f"axis {axis} has a stride of {stride:,} bytes, which is no multiple of 16"
        for what, sizes, most in (
            ("array's lengths", self.lengths, 1 << 32),
            ("box's lengths", self.box, 256),
            ("element strides", self.steps, 8),
        ):
            if not all(1 <= size <= most for size in sizes):
                return f"its {what} are {list(sizes)}, and each must be from 1 to {most:,}"
        row = self.box[0] * self.itemsize
        if row % 16:
            return f"a row of its box has {row} bytes, which is no multiple of 16"
        if row > self.swizzle > 0:
            return f"a row of its box has {row} bytes, more than the swizzle's {self.swizzle}"
        if self.fills_nan and self.kind in _INTEGERS:
            return "it fills with NaN, and its elements are integers"
        return None

    def elements_at(self, corner: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """For each element of a box: its distance in bytes, and whether it is in the array."""
        steps, strides = (1, *self.steps[1:]), (self.itemsize, *self.strides)
        distances, insides = [], []
        for axis in reversed(range(len(corner))):
            index = corner[axis] + np.arange(0, self.box[axis], steps[axis])
            distances.append(index * strides[axis])
            insides.append((index >= 0) & (index < self.lengths[axis]))
        inside = reduce(np.logical_and.outer, insides)
        return reduce(np.add.outer, distances).ravel(), inside.ravel()

    def packed(self) -> bytes:
        """Raises ValueError where the driver would give CUDA_ERROR_INVALID_VALUE."""
        if problem := self.problem():
            raise ValueError(f"the tensor map is not valid: {problem}")
        fields, rank = np.zeros((), LAYOUT), len(self.lengths)
        fields["global_address"], fields["rank"] = self.address, rank - 1
        fields["global_stride"][: rank - 1], fields["global_dim"][:rank] = (
            self.strides,
            self.lengths,
        )
        fields["box_dim"][:rank], fields["element_stride"][:rank] = self.box, self.steps
        fields["elemtype"], fields["fill_mode"] = KINDS.index(self.kind), self.fills_nan
        fields["swizzle_mode"] = SWIZZLES.index(self.swizzle)
        return fields.tobytes()


@lru_cache(64)
def unpacked(data: bytes) -> TensorMap:
    (fields,) = np.frombuffer(data, LAYOUT)
    if fields["drivers"] or fields["elemtype"] >= len(KINDS) or fields["swizzle_mode"] > 3:
        raise EmulatorRefusal(
            "a TMA copy has a tensor map that was not made on the emulator, which cannot read "
            "those of a GPU's driver."
        )
    if fields["interleave_layout"]:
        raise EmulatorRefusal("the emulator lacks interleaved tensor maps. Run this on a GPU.")
    rank = int(fields["rank"]) + 1
    return TensorMap(
        int(fields["global_address"]),
        KINDS[fields["elemtype"]],
        fields["global_dim"][:rank].tolist(),
        fields["global_stride"][: rank - 1].tolist(),
        fields["box_dim"][:rank].tolist(),
        fields["element_stride"][:rank].tolist(),
        SWIZZLES[fields["swizzle_mode"]],
        bool(fields["fill_mode"]),
    )


def swizzled(addresses: np.ndarray, swizzle: int, phase: int = 0) -> np.ndarray:
    """Each 16 bytes of shared memory move by the number of the 128 bytes that they lie in."""
    return addresses ^ ((addresses >> 7) - phase & max(swizzle // 16 - 1, 0)) << 4
