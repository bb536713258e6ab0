"""A loaded PTX module: its variables in device memory, and what each kernel is made of."""

import re
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from gpulib.emulator.idioms import polls_other_blocks
from gpulib.emulator.memory import CODE_WINDOW, Heap, Region
from gpulib.emulator.pointers import may_race_in_global, may_write_global, reached_by
from gpulib.emulator.program import Functions, Program, literal
from gpulib.emulator.ptx.device_runtime import GRID_SYNC, GRID_SYNC_NAMES
from gpulib.emulator.ptx.names import source_name
from gpulib.emulator.ptx.parse import (
    Instruction,
    NameFile,
    Variable,
    integer,
    parse_variable,
    read_source,
)
from gpulib.emulator.values import DTYPES
from gpulib.faults import CompileError, EmulatorRefusal

MAX_DEPTH = 1024  # of calls
MAX_PARAMETERS = 32764  # bytes, as on a GPU
MAX_VARIABLE = 1 << 34  # bytes
INITIAL_VALUE = re.compile(r"[^\s{},]+")
POINTER = re.compile(r"(?:(0x[0-9A-Fa-f]+)\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?\)?")


# Where cooperative groups keeps the barriers of tiles wider than a warp.
RESERVED = Variable("reserved", "shared", "b8", 1024, 16)


class DecodedKernel:
    """A kernel, with all the functions that it can call."""

    def __init__(self, module: "PtxModule", symbol: str) -> None:
        self.program = module.program(module.source.kernel(symbol).name)
        self.programs = [self.program]
        self.callees: dict[Program, list[Program]] = {}
        for program in self.programs:
            self.callees[program] = _callees(module, program)
            self.programs += [one for one in self.callees[program] if one not in self.programs]
        named = (module.named(one, name) for one in self.programs for name in one.symbols)
        self.variables = list(dict.fromkeys(filter(None, named)))
        shared = (one for one in self.variables if one.space == "shared" and one is not RESERVED)
        self.static_shared = sum(one.size for one in shared)
        self.local = sum(one.size for one in self.variables if one.space == "local")  # a thread's
        self.registers = max(max(one.slots.values(), default=0) for one in self.programs) + 1
        function = self.program.function
        ends = (function.offsets[one.name] + one.size for one in function.parameters)
        self.cluster = function.cluster or (1, 1, 1)
        self.parameter_bytes = max(ends, default=0)
        if self.parameter_bytes > MAX_PARAMETERS:
            raise EmulatorRefusal(f"a kernel's parameters take {MAX_PARAMETERS:,} bytes at most.")
        self.depth = self._depth_of(self.program, {})
        self.recurses = self.depth == MAX_DEPTH

        latches = [(one, block) for one in self.programs for block in one.blocks if block.loop]
        in_loops = (one for _, latch in latches for block in latch.loop for one in block.code)
        self.retries = any(one.has("cas") for one in in_loops)
        self.polls = any(polls_other_blocks(program, latch) for program, latch in latches)
        self.has_fences = any(
            one.name in ("membar", "fence")
            and not one.has("proxy")
            or one.which("release", "acq_rel", "mbarrier")
            or one.name == "mbarrier"
            for program in self.programs
            for one in program.effects
        )
        code = [one for program in self.programs for one in program.effects]
        self.has_background = any(one.which("mma_async", "bulk", "try_wait") for one in code)
        self.reaches_other_blocks = any(map(_may_reach_other_block, code))
        self.written = reached_by(may_write_global, self.programs)
        self.raced_for = reached_by(may_race_in_global, self.programs)
        self.code: dict[object, Any] = {}  # its steps, for each set of observers

    def _depth_of(self, program: Program, known: dict[Program, int]) -> int:
        """How deep calls can nest under a function."""
        if program not in known:
            known[program] = MAX_DEPTH  # if it is met again on the way down
            depths = [self._depth_of(callee, known) + 1 for callee in self.callees[program]]
            known[program] = min(max(depths, default=0), MAX_DEPTH)
        return known[program]


def _may_reach_other_block(instruction: Instruction) -> bool:
    """With a thread's own load or store, and not only through an mbarrier or TMA."""
    if instruction.name == "mapa":
        return not instruction.has("shared::cluster")
    return instruction.name in ("ld", "st", "atom", "red") and instruction.has("shared::cluster")


def _callees(module: "PtxModule", program: Program) -> list[Program]:
    targets = dict.fromkeys(one.operands[1] for one in program.effects if one.name == "call")
    callees = [module.program(name) for name in targets if name in module.source.functions]
    if any(name in program.slots for name in targets):  # through a pointer, to any function
        for name, function in module.source.functions.items():
            with suppress(CompileError, EmulatorRefusal):  # until it is called
                callees += [] if function.is_kernel else [module.program(name)]
    return callees


class PtxModule(Functions):
    def __init__(
        self,
        heap: Heap,
        ptx: str,
        file: str,
        name_file: NameFile | None = None,
        debug_ptx: Callable[[], str | None] | None = None,
    ) -> None:
        source = read_source(ptx)
        if GRID_SYNC_NAMES & source.prototypes - source.functions.keys():
            source = read_source(ptx + GRID_SYNC)
        super().__init__(ptx, source, file, source.own_files(file, name_file))
        self.heap, self._name_file, self._debug_ptx = heap, name_file, debug_ptx
        self.variables: dict[str, Variable] = {}
        self.regions: dict[str, Region] = {}
        self.kernels: dict[str, DecodedKernel] = {}
        self.entries = [name for name, found in self.source.functions.items() if found.is_kernel]
        self._optimised: PtxModule | None = None  # of which this is the debug build

    @cached_property
    def debug_build(self) -> "PtxModule | None":
        """The same source compiled with -G. It shares this module's variables."""
        if self._optimised:
            return self
        ptx = self._debug_ptx() if self._debug_ptx else None
        if ptx is None:
            return None
        module = PtxModule(self.heap, ptx, self.file, self._name_file)
        module._optimised = self
        return module

    @cached_property
    def is_debug_build(self) -> bool:
        return bool(re.search(r"^\.target .*\bdebug\b", self.ptx, re.MULTILINE))

    def static_shared(self, symbol: str) -> int:
        return self.kernel(symbol).static_shared

    def symbol(self, name: str) -> tuple[int, int]:
        """The address and size of a `__device__` or `__constant__` variable."""
        declared = self.source.declarations
        name = name if name in declared else {source_name(n): n for n in declared}.get(name, name)
        variable = self.variable(name)
        if variable is None or variable.space == "shared":
            raise KeyError(f"{self.file} has no __device__ or __constant__ variable `{name}`.")
        return self.address_of(name), variable.size

    def kernel(self, symbol: str) -> DecodedKernel:
        if symbol not in self.kernels:
            self.kernels[symbol] = DecodedKernel(self, symbol)
        return self.kernels[symbol]

    def named(self, program: Program, name: str) -> Variable | None:
        """The variable that a name means within a function."""
        if name == "%reserved_smem_offset_1":
            return RESERVED
        own = (one for one in program.function.parameters if one.name == name)
        return program.body.variables.get(name) or next(own, None) or self.variable(name)

    def variable(self, name: str) -> Variable | None:
        if name not in self.variables and name in self.source.declarations:
            self.variables[name] = parse_variable(self.source.declarations[name])
        return self.variables.get(name)

    def address_of(self, name: str) -> int:
        """Where a function, or a variable in global or constant memory, lies."""
        variable = self.variable(name)
        if variable is None:
            if name not in self.source.functions:
                raise CompileError(f"the PTX is malformed: `{name}` is not declared.")
            return CODE_WINDOW + 16 * list(self.source.functions).index(name)
        if name not in self.regions and self._optimised and self._optimised._can_share(variable):
            self._optimised.address_of(name)
            self.regions[name] = self._optimised.regions[name]
        if name not in self.regions:
            if variable.size > MAX_VARIABLE:
                raise EmulatorRefusal(
                    f"the emulator cannot hold the {variable.size:,} bytes of `{name}`."
                )
            region = self.regions[name] = self.heap.allocate(variable.size, variable.space, name)
            weakref.finalize(self, self.heap.free, region.base)
            dtype = DTYPES[variable.type]
            texts = INITIAL_VALUE.findall(variable.initial)
            initial = np.array([self.initial_value(text, dtype) for text in texts], dtype)
            if initial.nbytes > variable.size:
                raise CompileError(f"the PTX is malformed: `{name}` has too many initial values.")
            region.data[0, : initial.nbytes] = initial.view(np.uint8)
            region.written = None
        return self.regions[name].base

    def _can_share(self, theirs: Variable) -> bool:
        """Not the compiler's own, as `$str` is, nor one that starts with an address in it."""
        mine = self.variable(theirs.name)
        if mine is None or mine.size != theirs.size or mine.name.startswith(("$", "__unnamed")):
            return False
        return not any(map(POINTER.fullmatch, INITIAL_VALUE.findall(mine.initial)))

    def initial_value(self, text: str, dtype: np.dtype) -> object:
        pointer = POINTER.fullmatch(text)
        if pointer is None:
            return literal(text, dtype)
        address = self.address_of(pointer[2]) + int(pointer[3] or 0)
        mask = integer(pointer[1] or "-1") or -1  # picks one byte of a pointer in a packed struct
        return literal(str((address & mask) // (mask & -mask)), dtype)
