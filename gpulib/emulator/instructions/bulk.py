"""TMA: bulk copies, with a tensor map or without, and the instructions that edit such a map."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from gpulib.emulator import access, tensor_map
from gpulib.emulator.access import AccessSite, Pointer
from gpulib.emulator.background import BulkCopy, Extent, alone, find_extent
from gpulib.emulator.code import Code
from gpulib.emulator.group import Group
from gpulib.emulator.instructions.atomics import UPDATES
from gpulib.emulator.instructions.matrix import sync_warp, whole_warp
from gpulib.emulator.instructions.mbarrier import advance
from gpulib.emulator.instructions.moves import HINTS, SCOPES, SPACES, pointer_to, space_of
from gpulib.emulator.instructions.rounding import narrow
from gpulib.emulator.naming import name_region
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Address, Instruction, integer, malformed
from gpulib.emulator.rules import Unsupported, rule
from gpulib.emulator.tensor_map import TensorMap, swizzled
from gpulib.emulator.values import DTYPES, F32, F64, I32, I64, LANE, U32, UNSIGNED, at
from gpulib.faults import EmulatorRefusal

MODIFIERS = (
    f"bulk tensor [1-5]d tile reduce prefetch read noftz L2 bulk_group multicast::cluster "
    f"mbarrier::complete_tx::bytes {' '.join(UPDATES)} {HINTS}"
)
NAN_FILL = 0x7FF77FF77FF77FF7  # a NaN in every floating-point type


class _Copy:
    """One thread's, from its operands as numbers: addresses, coordinates, a size and a mask."""

    def __init__(self, group: Group, operands: list[Any]) -> None:
        self.group, self.instruction = group, group.place.instruction
        self.operands = operands
        spaces = (one for one in self.instruction.modifiers if one in SPACES.split())
        self.to, self.out_of = (space.partition("::")[0] for space in spaces)
        self.kind = next(iter(self.instruction.types), "u64")

    def run(self) -> None:
        if self.instruction.has("tensor"):
            self.copy_box()
        else:
            self.copy_bytes()

    def copy_bytes(self) -> None:
        target, source, nbytes, *rest = self.operands
        for what, number in (("target", target), ("source", source)):
            self.require(number % 16 == 0, f"has a {what} that is not aligned to 16 bytes")
        self.require(nbytes % 16 == 0, f"has {nbytes:,} bytes, which is no multiple of 16")
        size = DTYPES[self.kind].itemsize
        distances = range(0, nbytes, size)
        reads = find_extent(self.group, self.out_of, source, distances, size, False)
        writes = find_extent(self.group, self.to, target, distances, size, True)
        self.deliver(reads, writes, np.ones(len(distances), bool), 0, *rest)

    def copy_box(self) -> None:
        loads = self.to == "shared"
        if loads:
            start, map_address, corner, *rest = self.operands
        else:
            map_address, corner, start, *rest = self.operands
        tensor = self.read_map(map_address)
        size, self.kind = tensor.itemsize, tensor.kind.removesuffix(".ftz")
        rank = len(tensor.box)
        self.require(len(corner) == rank, f"has {len(corner)} coordinates for a map of {rank} axes")
        self.require(
            start % 128 == 0, "has a box in shared memory that is not aligned to 128 bytes"
        )
        self.require(
            corner[0] * size % 16 == 0,
            f"starts at element {corner[0]:,} of a row, which is no multiple of 16 bytes",
        )
        self.require(loads or min(corner) >= 0, f"stores a box at {corner}, before the array")
        distances, inside = tensor.elements_at(corner)
        if tensor.box[0] * size < min(tensor.swizzle, len(inside) * size):
            raise EmulatorRefusal("the emulator lacks TMA boxes narrower than their swizzle.")
        places = swizzled(start + size * np.arange(len(inside)), tensor.swizzle) - start
        box = find_extent(self.group, "shared", start, places, size, loads)
        array = find_extent(
            self.group, "global", tensor.address, distances[inside], size, not loads
        )
        filler = NAN_FILL % 256**size if tensor.fills_nan else 0
        self.deliver(*((array, box) if loads else (box, array)), inside, filler, *rest)

    def read_map(self, address: int) -> TensorMap:
        region, base = access.find_region(self.group.batch, address)
        self.require(
            region is not None and region.space not in ("shared", "local"),
            "has a tensor map that is not in global or constant memory, or in a parameter that "
            "is `const __grid_constant__`",
            "illegal_address",
        )
        assert region is not None
        self.require(address % 64 == 0, "has a tensor map that is not aligned to 64 bytes")
        is_within = region.skip <= address - base <= region.size - 128
        self.require(is_within, "has a tensor map outside its allocation", "illegal_address")
        tensor = tensor_map.unpacked(region.data[0, address - base :][:128].tobytes())
        problem = tensor.problem()
        self.require(problem is None, f"has a tensor map that is not valid: {problem}")
        return tensor

    def require(self, holds: bool, problem: str, kind: str = "misaligned_address") -> None:
        if not holds:
            raise self.group.fault(kind, f"a TMA copy {problem}", self.instruction)

    def deliver(
        self, source: Extent, target: Extent, inside: np.ndarray, filler: int, *rest: int
    ) -> None:
        """An extent in shared memory is the whole box. One in global has the part `inside`."""
        lane = self.group.lanes.first
        reads = source if self.out_of == "shared" else None
        source = source.part(inside) if reads else source
        if self.to == "global":
            return self.move(BulkCopy(lane, source, target, reads, None, None))
        self.require(rest[0] % 8 == 0, "has an mbarrier that is not aligned to 8 bytes")
        barrier = find_extent(self.group, "shared", rest[0], np.zeros(1, I64), 8, True)
        rows = [target.row]
        if self.instruction.has("multicast::cluster"):
            size = self.group.batch.run.cluster_size
            problem = f"has the mask {rest[1]:#x}, for a cluster of {size}"
            self.require(rest[1] >> size == 0, problem, "illegal_address")
            rows = [lane[0] // size * size + rank for rank in range(size) if rest[1] >> rank & 1]
        self.require(
            len(rows) > 1 or barrier.row == target.row,
            "has its mbarrier in another block than its target",
            "illegal_address",
        )
        for row in rows:
            box, counter = (Extent(x.region, row, x.offsets, x.itemsize) for x in (target, barrier))
            if not inside.all():
                _write(self.group, box, UNSIGNED[box.itemsize].type(filler), None)
            self.move(BulkCopy(lane, source, box.part(inside), reads, box, counter))

    def move(self, copy: BulkCopy) -> None:
        group, operation = self.group, self.instruction.which(*UPDATES)
        group.batch.observers.before_copy(group, copy)
        values = copy.source.read()
        if operation:
            values = _reduced(UPDATES[operation], self.kind, copy.target.read(), values)
        elif self.kind == "tf32" and copy.writes:
            values = narrow(values.view(F32).astype(F64), "tf32").view(U32)
        _write(group, copy.target, values, copy.target.gaps() if operation else copy.source.gaps())
        if copy.barrier and copy.writes:
            if copy.barrier.gaps() is not None:
                argument, what = name_region(group.batch, copy.barrier.region)
                message = f"a TMA copy has an mbarrier in {what} that was never initialised"
                group.report("uninitialized_read", message, self.instruction, argument=argument)
            nbytes = copy.writes.offsets.size * copy.writes.itemsize
            state = advance(copy.barrier.read().view(I64), 0, -nbytes)
            copy.barrier.of(copy.barrier.region.data).view(I64)[copy.barrier.index] = state
        group.batch.observers.after_copy(group, copy)


def _reduced(function: Callable[..., Any], kind: str, old: np.ndarray, new: np.ndarray) -> Any:
    dtype = {"bf16": np.dtype(ml_dtypes.bfloat16), "tf32": F32}.get(kind) or DTYPES[kind]
    return function(old.view(dtype), new.view(dtype)).astype(dtype).view(old.dtype)


def _write(group: Group, extent: Extent, values: Any, gaps: np.ndarray | None) -> None:
    region, span = extent.region, group.batch.run.span_of(extent.region)
    extent.of(region.data)[extent.index] = values
    if gaps is None and region.written is None:
        return
    marks = ~(UNSIGNED[extent.itemsize].type(0) if gaps is None else gaps)
    extent.of(region.shadow())[extent.index] = marks
    (span or region).stored += extent.offsets.size * extent.itemsize
    if span and gaps is not None:
        span.refresh()


def bulk_copy(code: Code, instruction: Instruction) -> None:
    if instruction.which("commit_group", "wait_group", "prefetch"):
        return  # only the checks follow the groups
    operands = instruction.operands[: -1 if instruction.has("L2::cache_hint") else None]
    spaces = [one for one in instruction.modifiers if one in SPACES.split()]
    if len(spaces) != 2 or instruction.has("reduce") and spaces[0] != "global":
        raise Unsupported
    if len(operands) != 3 + (spaces[0] != "global") + instruction.has("multicast::cluster"):
        raise malformed(instruction, f"has {len(operands)} operands")
    # The coordinates follow the map, which is the source of a load and the target of a store.
    corner = (1 if spaces[0] == "global" else 2) if instruction.has("tensor") else None
    sources = [
        [code.pointer(one.base)]
        if isinstance(one, Address)
        else [code.operand(name, I32) for name in listed(one)]
        for one in operands
    ]
    code.require("a TMA copy", *(source for each in sources for source in each))

    def copy(group: Group) -> None:
        values = [[group.plain(source) for source in each] for each in sources]
        for lane in zip(*(axis.tolist() for axis in group.lanes.indices), strict=True):
            numbers: list[Any] = []
            for position, (operand, each) in enumerate(zip(operands, values, strict=True)):
                given = [at(value, lane) for value in each]
                is_wide = each[0].itemsize == 8
                if position == corner:
                    numbers.append(given)
                elif isinstance(operand, Address):
                    numbers.append((given[0] if is_wide else given[0] % 2**32) + operand.offset)
                else:
                    numbers.append(given[0] % 2**32)
            _Copy(alone(group, lane), numbers).run()

    code.python(copy)


@rule(
    "tensormap",
    f"replace tile {' '.join(tensor_map.LAYOUT.names or ())} cp_fenceproxy tensormap::generic "
    f"sync aligned {SPACES} {SCOPES}",
)
def edit_tensor_map(code: Code, instruction: Instruction) -> None:
    if instruction.has("cp_fenceproxy"):
        return _publish(code, instruction)
    address, *axis, value = instruction.operands
    name = instruction.which(*tensor_map.LAYOUT.names or ())
    if not name or axis and integer(axis[0]) > 4:
        raise Unsupported
    field, offset = tensor_map.LAYOUT.fields[name][:2]  # type: ignore[index]
    dtype = UNSIGNED[field.base.itemsize]
    offset += dtype.itemsize * (integer(axis[0]) if axis else 0)
    stored = code.temporary(dtype.itemsize)
    code.move(stored, code.operand(value, DTYPES[instruction.types[1]]))
    pointer = Pointer(code.pointer(address.base), address.offset + offset)
    access.store(code, AccessSite(instruction, space_of(instruction), dtype), pointer, [stored])


def _publish(code: Code, instruction: Instruction) -> None:
    """Copy a map from shared to global memory. Each lane takes one word."""

    def word_of(address: Address) -> Pointer:
        base, offset, _ = pointer_to(code, address)
        sources = (base, I64 if base.size == 8 else U32), (code.constant(4 * LANE), I32)
        return Pointer(code.result_of(lambda a, b: a.astype(I64) + b, 8, *sources), offset)

    def perform() -> None:
        target, source, word = *map(word_of, instruction.operands[:2]), code.temporary(4)
        sync_warp(code, instruction)
        access.load(code, AccessSite(instruction, "shared", I32), source, [word])
        access.store(code, AccessSite(instruction, "global", I32), target, [word])
        sync_warp(code, instruction)

    whole_warp(code, instruction, perform)
