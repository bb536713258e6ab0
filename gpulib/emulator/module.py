"""A loaded PTX module: its variables in device memory, and its kernels, decoded on demand."""

import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpulib.emulator import instructions  # noqa: F401  (fills the table of rules)
from gpulib.emulator.instructions.device_runtime import GRID_SYNC, GRID_SYNC_NAMES
from gpulib.emulator.memory import CODE_WINDOW, Heap, Region
from gpulib.emulator.observer import Observer
from gpulib.emulator.program import Program, literal
from gpulib.emulator.ptx.names import source_name
from gpulib.emulator.ptx.parse import (
    Instruction,
    NameFile,
    Variable,
    integer,
    parse_variable,
    read_source,
)
from gpulib.emulator.steps import WatchedSteps
from gpulib.emulator.values import DTYPES
from gpulib.faults import CompileError, EmulatorRefusal

MAX_VARIABLE = 1 << 34  # bytes
INITIAL_VALUE = re.compile(r"[^\s{},]+")
POINTER = re.compile(r"(?:(0x[0-9A-Fa-f]+)\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?\)?")


@dataclass(frozen=True)
class DecodedKernel:
    program: Program
    programs: tuple[Program, ...]  # its own, and those of the functions that it calls by name
    static_shared: int
    local: int  # bytes a thread
    registers: int
    retries: bool  # it has a compare-and-swap in a loop
    polls: bool  # it has a loop in which it may wait for another block
    recurses: bool


class PtxModule:
    def __init__(
        self,
        heap: Heap,
        ptx: str,
        file: str,
        name_file: NameFile | None = None,
        debug_ptx: Callable[[], str | None] | None = None,
    ) -> None:
        self.heap, self.ptx, self.file = heap, ptx, file
        self._name_file, self._debug_ptx = name_file, debug_ptx
        self.source = read_source(ptx)
        if GRID_SYNC_NAMES & self.source.prototypes - self.source.functions.keys():
            self.source = read_source(ptx + GRID_SYNC)
        self.own_files = self.source.own_files(file, name_file)
        self._steps: dict[tuple[type[Observer], ...], WatchedSteps] = {}
        self.variables: dict[str, Variable] = {}
        self.regions: dict[str, Region] = {}
        self.programs: dict[str, Program] = {}
        self.kernels: dict[str, DecodedKernel] = {}
        self.code = {CODE_WINDOW + 16 * n: name for n, name in enumerate(self.source.functions)}
        self.entries = [name for name, found in self.source.functions.items() if found.is_kernel]
        self._optimised: PtxModule | None = None  # of which this is the debug build
        self._code_under: dict[str, list[Instruction]] = {}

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

    def code_under(self, name: str) -> list[Instruction]:
        """The instructions of a function and of all that it calls, without decoding them."""
        if name not in self._code_under:
            code = self._code_under[name] = []
            if name in self.source.functions:
                body = self.source.parse(self.source.functions[name], self.file, self.own_files)
                code += [one for one in body.code if isinstance(one, Instruction)]
                calls = [one.operands for one in code if one.name == "call"]
                for callee in {word for words in calls for word in words if isinstance(word, str)}:
                    code += set(self.code_under(callee)).difference(code)
        return self._code_under[name]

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
            programs = [self.program(self.source.kernel(symbol).name)]
            for program in programs:
                programs += {self.program(name) for name in program.callees}.difference(programs)
            variables = {variable for program in programs for variable in program.on_chip}
            loops = [member for p in programs for block in p.blocks for member in block.loop]
            self.kernels[symbol] = DecodedKernel(
                programs[0],
                tuple(programs),
                static_shared=sum(v.size for v in variables if v.space == "shared"),
                local=sum(v.size for v in variables if v.space == "local"),
                registers=max(program.register_count for program in programs),
                retries=any(
                    instruction.has("cas") for block in loops for instruction in block.code
                ),
                polls=any(block.polls_global for p in programs for block in p.blocks),
                recurses=any(program.function.name in program.callees for program in programs),
            )
        return self.kernels[symbol]

    def program(self, name: str) -> Program:
        if name not in self.programs:
            self.programs[name] = Program(self, self.source.functions[name])
        return self.programs[name]

    def steps(self, observers: tuple[type[Observer], ...]) -> WatchedSteps:
        if observers not in self._steps:
            self._steps[observers] = WatchedSteps(observers)
        return self._steps[observers]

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
            return {function: address for address, function in self.code.items()}[name]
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
