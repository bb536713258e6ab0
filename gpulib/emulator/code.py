"""What the rule of an instruction, and a check, use to add their steps to a kernel's table.

    @rule("xor")
    def exclusive_or(code, instruction):
        code.compute(instruction, lambda a, b: a ^ b, I32, I32)

Such a function is written as for NumPy arrays. It runs once, on traced values (see `native/`), and
is then compiled for every instruction with the same opcode. So it may depend on the opcode alone.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpulib.emulator.engine import control
from gpulib.emulator.engine.machine import SLOT_BYTES, Launch, MachineState, Operand, ask
from gpulib.emulator.engine.solo import Thread, solo_form
from gpulib.emulator.engine.table import (
    Calculation,
    Label,
    Supplier,
    Table,
    ask_always,
    ask_if,
    calculate,
    nothing,
    stop,
)
from gpulib.emulator.engine.transfer import each_part
from gpulib.emulator.memory import (
    ON_CHIP,
    ON_CHIP_BITS,
    ON_CHIP_LIMIT,
    ON_CHIP_WINDOWS,
    on_chip_base,
)
from gpulib.emulator.module import DecodedKernel, PtxModule
from gpulib.emulator.native import when
from gpulib.emulator.program import Program, literal, wrap
from gpulib.emulator.ptx.flow import BasicBlock
from gpulib.emulator.ptx.forms import fits
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Instruction, Variable, integer, is_number, malformed
from gpulib.emulator.rules import refusal
from gpulib.emulator.special import SPECIAL_REGISTERS
from gpulib.emulator.values import BOOL, SIGNED, U32, UNSIGNED
from gpulib.faults import CompileError, EmulatorRefusal, Line

Source = Operand | Supplier
Python = Callable[[Any], None]  # it takes the running `Group`

# A frame's slots: temporaries, then those of side code, then a call's, and then PTX's registers.
TEMPORARIES = 40
RETURN_SITE = Operand.in_slot(2 * TEMPORARIES, 4)
CALLERS_PLACE = Operand.in_slot(2 * TEMPORARIES + 1, 4)
MAX_PLACES = (1 << 16) - 1


class Place(NamedTuple):
    program: Program
    block: BasicBlock
    instruction: Instruction


@dataclass(eq=False)
class Collective:
    """An instruction that threads carry out together.

    `complete(result, sources)` adds the steps that tell which lanes lack nobody, in a predicate.
    `perform(results, sources)` adds the steps of the instruction itself.
    """

    instruction: Instruction
    family: Hashable  # threads at different instructions of one family can meet
    results: list[Operand]
    sources: list[Operand]
    complete: Callable[[Operand, list[Operand]], None]
    perform: Callable[[list[Operand], list[Operand]], None]
    block_wide: bool = False
    counts: bool = False  # it may lack someone even if no thread is anywhere else
    met: Label = field(default_factory=Label)
    done: Label = field(default_factory=Label)


def _if_awake(m: Any, step: Any, observer: Any, spaces: Any) -> None:
    with when(Launch.at(m.launch).awake & observer):
        with when(spaces == 0):
            ask(m, step)
        for _, span in each_part(m):
            with when(span.space & spaces):
                ask(m, step)


@solo_form(_if_awake)
def _(thread: Thread, step: Any, observer: int, spaces: int) -> None:
    thread.leave_if(Launch.at(thread.m.launch).awake & observer)


class Code(Table):
    """A kernel's steps, for launches that have observers of these classes.

    `allows(kind, line)` is whether the user allows such a fault there.
    """

    place: Place

    def __init__(
        self,
        module: PtxModule,
        kernel: DecodedKernel,
        observers: Sequence[Any],
        allows: Callable[[str, Line | None], bool],
    ) -> None:
        super().__init__()
        self.module, self.kernel, self.observers, self.allows = module, kernel, observers, allows
        self.awake_at_start = sum(cls.starts_awake << n for n, cls in enumerate(observers))
        calls = (one for each in kernel.programs for one in each.effects if one.name == "call")
        words = [len(part) for call in calls for part in call.operands[::2]]
        for program in kernel.programs[1:]:
            words += [len(program.parameter_words), *map(_result_words, program.effects)]
        self.first_register = 2 * TEMPORARIES + max([*words, 2])
        self.frame_bytes = SLOT_BYTES * (self.first_register + kernel.registers)
        self.labels = {block: Label() for each in kernel.programs for block in each.blocks}
        self.entries = {program: Label() for program in kernel.programs}
        self.start, self.restart = Label(), Label()  # of a machine's first batch, and of the others
        self.pick = Label()  # where to go on when no thread is running
        self.return_sites: list[Label] = []
        self.collectives: dict[BasicBlock, Collective] = {}
        self.places: dict[Place, int] = {}  # that checks remember, numbered from 1
        self.states: set[type[MachineState]] = set()
        self.memo_count = 0
        self.kept: dict[object, Any] = {}  # by the checks, from one hook to the next
        latches = [block for each in kernel.programs for block in each.blocks if block.loop]
        self.loops = {latch: number for number, latch in enumerate(latches, 1)}
        by_size = sorted(latches, key=lambda latch: -len(latch.loop))
        self._innermost = {block: latch for latch in by_size for block in latch.loop}
        self.windows = _windows(kernel)
        self.bases = _bases(kernel, self.windows)
        self._steady = {self.register(kernel.program, name) for name in kernel.program.steady}
        self._families: dict[Hashable, int] = {}
        self._side_code: dict[Hashable, tuple[Label, Any]] = {}
        self._temporaries: dict[int, int] = {}
        self._first_temporary = 0

    @property
    def program(self) -> Program:
        return self.place.program

    def begin(self, place: Place) -> None:
        """The steps of another instruction follow. The last one's temporaries are free again."""
        self.place, self._temporaries = place, {}

    def place_number(self) -> int:
        return self.places.get(self.place) or self.places.setdefault(
            self.place, min(len(self.places) + 1, MAX_PLACES)
        )

    def memo_for(self, pointer: Operand) -> int:
        """A new memo's number, for a pointer that is the same in every batch. Otherwise 0."""
        is_steady = self.program is self.kernel.program and pointer in self._steady
        if not (pointer.is_constant or is_steady) or self._first_temporary:
            return 0  # side code comes when machines have been made, with no room for it
        self.memo_count += 1
        return self.memo_count

    def loop_kept_to(self) -> int:
        """For a jump: the number of its innermost loop, or 0 if it can leave that."""
        latch = self._innermost.get(self.place.block)
        if latch and all(one is latch or one in latch.loop for one in self.place.block.successors):
            return self.loops[latch]
        return 0

    # Operands.

    def size(self, name: str) -> int:
        return self.program.size(name)

    def expect(self, names: list[str], kind: str, results: bool) -> None:
        """For the operands that `forms.py` leaves to a rule."""
        for name in names:
            if not fits(name, kind, self.program.body.registers, results):
                raise malformed(self.place.instruction, f"cannot take `{name}` as a .{kind}")

    def register(self, program: Program, name: str) -> Operand:
        if name in program.constants:
            return self.constant(program.constants[name])
        return Operand.in_slot(self.first_register + program.slots[name], program.size(name))

    def argument(self, position: int) -> Operand:
        """Where a call passes a word, or gets one back."""
        return Operand.in_slot(2 * TEMPORARIES + position, 8)

    def in_callee(self, register: Operand) -> Operand:
        return register._replace(word=register.word + self.frame_bytes)

    def temporary(self, size: int) -> Operand:
        number = self._temporaries[size] = self._temporaries.get(size, -1) + 1
        if number >= TEMPORARIES:
            raise malformed(self.place.instruction, "has too many operands")
        return Operand.in_slot(self._first_temporary + number, size)

    def target(self, name: str, size: int = 8) -> Operand:
        """A register or, for `_`, a temporary of `size`."""
        if name == "_":
            return self.temporary(size)
        if name not in self.program.slots:
            raise CompileError(f"the PTX is malformed: `{name}` is not a declared register.")
        return self.register(self.program, name)

    def source(self, text: str, dtype: np.dtype) -> Source:
        """A register, which may be negated; a special register, a number or an address."""
        program = self.program
        if text in program.slots:
            return self.register(program, text)
        if text[0] == "!":
            return self.result_of(np.invert, 1, (self.source(text[1:], BOOL), BOOL))
        if is_number(text):
            return self.constant(literal(text, dtype))
        if text in SPECIAL_REGISTERS:
            return SPECIAL_REGISTERS[text]
        name, _, rest = text.partition("+")
        offset, variable = integer(rest or "0"), self.module.named(program, name)
        if (
            variable
            and variable.space == "param"
            and variable not in self.kernel.program.function.parameters
        ):
            raise CompileError(f"the PTX is malformed: the parameter `{name}` has no address.")
        if variable and variable.space == "local" and self.kernel.recurses:
            address = self.temporary(dtype.itemsize)  # each depth has its own
            self.python(lambda group: group.put(address, wrap(group.local(variable) + offset, 8)))
            return address
        if variable and variable.space in ON_CHIP:
            base = self.bases[on_chip_key(variable)]
            return self.constant(wrap(base + offset, dtype.itemsize))
        if variable or name in self.module.source.functions:
            return self.constant(wrap(self.module.address_of(name) + offset, dtype.itemsize))
        if re.fullmatch(r"%[a-z]{1,2}\d+|[^%].*", text):
            raise CompileError(f"the PTX is malformed: `{text}` is not declared.")
        raise refusal(f"the special register `{text}`", None)

    def operand(self, text: str, dtype: np.dtype) -> Operand:
        """A source as a row of exactly this size."""
        source = self.source(text, dtype)
        if isinstance(source, Operand) and source.size == dtype.itemsize:
            return source
        return self.result_of(_same, dtype.itemsize, (source, dtype))

    def pointer(self, text: str) -> Operand:
        return self.operand(text, SIGNED[self.size(text) or 8])

    # Calculations.

    def compute(
        self, instruction: Instruction, function: Callable[..., Any], *types: np.dtype
    ) -> None:
        """Give an instruction's results a function of its sources, which are read as `types`."""
        result, *operands = instruction.operands
        names = [name for operand in operands for name in listed(operand)]
        sources = [(self.source(name, t), t) for name, t in zip(names, types, strict=True)]
        self.apply(function, [self.target(name) for name in listed(result)], *sources)

    def apply(
        self,
        function: Callable[..., Any],
        results: Sequence[Operand],
        *sources: tuple[Source, np.dtype],
        key: Hashable = None,
        on_doubt: Python | None = None,
    ) -> None:
        """`key` is what else the function depends on, beside the opcode."""
        self.add(
            calculate,
            results=results,
            sources=[source for source, _ in sources if isinstance(source, Operand)],
            spreads=True,
            on_doubt=on_doubt,
            calculation=self.calculation(function, results, sources, key),
        )

    def calculation(
        self,
        function: Callable[..., Any],
        results: Sequence[Operand],
        sources: Sequence[tuple[Source, np.dtype]],
        key: Hashable = None,
    ) -> Calculation:
        if getattr(function, "__closure__", None):
            key = function.__code__, self.place.instruction.opcode, key
        else:
            key = getattr(function, "__code__", function), key
        read = [(one.size if isinstance(one, Operand) else one, dtype) for one, dtype in sources]
        return Calculation(key, tuple(read), tuple([one.size for one in results]), function)

    def result_of(
        self, function: Callable[..., Any], size: int, *sources: tuple[Source, np.dtype]
    ) -> Operand:
        result = self.temporary(size)
        self.apply(function, [result], *sources)
        return result

    def move(self, target: Operand, source: Source, dtype: np.dtype | None = None) -> None:
        """Into a wider register, the sign of `dtype` is extended. Without one, zeros are."""
        size = source.size if isinstance(source, Operand) else target.size
        self.apply(_same, [target], (source, dtype or UNSIGNED[size]))

    def word(self, number: int) -> Operand:
        return self.constant(U32.type(number))

    # Python.

    def python(self, function: Python) -> None:
        """A step in Python. It takes some hundred times as long as one in machine code."""
        self.add(ask_always, python=function)

    def python_if(
        self, test: Callable[..., Any], function: Python, *sources: tuple[Source, np.dtype]
    ) -> None:
        """Call `function` if `test` holds for the sources of any running lane."""
        self.add(
            ask_if,
            sources=[source for source, _ in sources if isinstance(source, Operand)],
            python=function,
            calculation=self.calculation(test, (), sources),
        )

    def if_undefined(self, function: Python, *operands: Operand) -> None:
        if not all(one.is_constant for one in operands):
            self.add(nothing, sources=operands, on_doubt=function)

    def requiring(self, use: str, *operands: Operand) -> Python:
        """The `on_doubt` of a step that makes `use`, such as "a branch", of these operands."""
        instruction = self.place.instruction

        def require(group: Any) -> None:
            for one in operands:
                group.require(instruction, group.get(one), use)

        return require

    def require(self, use: str, *operands: Operand) -> None:
        self.if_undefined(self.requiring(use, *operands), *operands)

    def tell(self, cls: Any, function: Callable[[Any, Any], None], spaces: int = 0) -> None:
        """Call `function(observer, group)` for the observers of a class, while they are awake.

        Given the bits of `spaces`, the access under way must also reach one of those.
        """

        def call(group: Any) -> None:
            for observer in group.batch.observers.of(cls):
                function(observer, group)

        self.add(_if_awake, 1 << self.observers.index(cls), spaces, python=call)

    def hook(self, name: str, *arguments: Any) -> None:
        """Let each observer add its steps at one of the points that `Observer` lists."""
        for cls in self.observers:
            getattr(cls, name)(self, *arguments)

    def side_code(self, key: Hashable, place: Place, emit: Callable[[], Any]) -> tuple[Label, Any]:
        """Steps for Python to call while it answers a request, and what `emit` returned."""
        if key not in self._side_code:
            self.begin(place)
            self._first_temporary, start = TEMPORARIES, self.mark()
            try:
                made = emit()
                self.add(stop)
                self.link()
            finally:
                self.discard()
            self._side_code[key] = start, made
        return self._side_code[key]

    # Meetings.

    def collective(self, collective: Collective) -> None:
        self.collectives[self.place.block] = collective
        family = self._families.setdefault(collective.family, len(self._families) + 1)
        again = self.mark()
        settings = collective.met, collective.block_wide, collective.counts
        self.add(control.gather, *settings, family=family)
        self.hook("steps_while_incomplete", collective)
        collective.complete(complete := self.temporary(1), collective.sources)
        self.add(control.wait_unless, again, sources=[complete])
        self.mark(collective.met)
        collective.perform(collective.results, collective.sources)
        self.mark(collective.done)
        if collective.block_wide:
            self.add(control.reshuffle)


def _same(value: Any) -> Any:
    return value


def _result_words(instruction: Instruction) -> int:
    return len(instruction.operands[0]) if instruction.name == "ret" else 0


def on_chip_key(variable: Variable) -> object:
    """All arrays whose size the launch gives are the same memory."""
    return "dynamic" if variable.space == "shared" and not variable.size else variable


def _windows(kernel: DecodedKernel) -> dict[object, int]:
    windows: dict[object, int] = {}
    for variable in kernel.variables:
        if variable.space not in ON_CHIP or variable.space == "local" and kernel.recurses:
            continue
        windows.setdefault(on_chip_key(variable), len(windows) + 1)
    for variable in kernel.variables:
        if variable.space in ON_CHIP and variable.size > ON_CHIP_LIMIT:
            raise EmulatorRefusal(
                f"the emulator cannot hold the {variable.size:,} bytes of `{variable.name}`."
            )
    if len(windows) > len(ON_CHIP_WINDOWS):
        raise EmulatorRefusal(
            f"the emulator holds {len(ON_CHIP_WINDOWS)} shared and local arrays at most."
        )
    return windows


def _bases(kernel: DecodedKernel, windows: dict[object, int]) -> dict[object, int]:
    bases = {key: on_chip_base(window) for key, window in windows.items()}
    if kernel.has_background:
        # A `wgmma` descriptor keeps only an address's low bits. So in those, the shared variables
        # follow each other as on a GPU, with the dynamic one last.
        shared = {on_chip_key(one): one.size for one in kernel.variables if one.space == "shared"}
        start = 1024
        for key in sorted(shared, key=lambda key: key == "dynamic"):
            bases[key] = (2 * windows[key] + 1 << ON_CHIP_BITS - 1) + start
            start += -(-shared[key] // 1024) * 1024
    return bases
