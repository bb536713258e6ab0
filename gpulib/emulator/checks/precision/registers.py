"""A kernel's steps, with the shadows of its registers.

A frame has a copy of itself for each plane. A calculation that may have a float for a result is
widened: it takes its sources' planes too, and gives its results'.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from gpulib.emulator.checks.precision import arithmetic, flow, products
from gpulib.emulator.checks.precision.arithmetic import Sites
from gpulib.emulator.checks.precision.shadow import (
    FORMAT_CODES,
    PLANES,
    SITE_BITS,
    Number,
    Word,
    unpack,
)
from gpulib.emulator.checks.precision.sites import How, Mode, Site, mode_of, number_of
from gpulib.emulator.code import Code, Collective, Place, Python, Source
from gpulib.emulator.engine.machine import Operand
from gpulib.emulator.ptx.parse import Instruction
from gpulib.emulator.values import BOOL, F32, F64, I32, SIGNED, U32, Value, cast, join, split

# Given a calculation, its sources and its sites, it gives each result with its planes.
Widening = Callable[[Callable[..., Any], list[Word], Sites], Sequence[Word]]


class ShadowedCode(Code):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.planes = PLANES if any(map(flow.has_halves, self.kernel.programs)) else PLANES[:2]
        self.plane_bytes = self.frame_bytes
        self.frame_bytes *= 1 + len(self.planes)
        self.symbol = self.kernel.program.function.name
        self.sites: set[int] = set()

    def begin(self, place: Place) -> None:
        """Registers share slots, so what an operand is depends on the instruction."""
        super().begin(place)
        program, instruction = place.program, place.instruction
        names, (results, sources) = flow.shadowed(program), program.effects[instruction]
        self._plain = {self.register(program, name) for name in sources if name not in names}
        self._plain_results = {self.register(program, one) for one in results if one not in names}
        # The results whose shadows no step has written yet.
        self.due = [self.register(program, name) for name in results if name in names]
        self.has_floats = instruction.name == "cp" or not names.isdisjoint([*results, *sources])
        self.mode = mode_of(self.symbol, instruction.line)

    def planes_of(self, register: Operand) -> list[Operand]:
        offsets = (self.plane_bytes * n for n in range(1, 1 + len(self.planes)))
        return [register._replace(word=register.word + offset) for offset in offsets]

    def shadow(self, source: Source, size: int) -> list[Operand]:
        """The planes to read for a source. One that cannot have an error has zeros."""
        is_float = self._is_passed(source) or (self.has_floats and source not in self._plain)
        if is_float and isinstance(source, Operand) and not source.is_constant:
            return self.planes_of(source)
        return [self.constant(SIGNED[size].type(0))] * len(self.planes)

    def _is_passed(self, operand: Source) -> bool:
        """Whether it is a word that a call passes."""
        if not isinstance(operand, Operand) or operand.is_constant:
            return False
        start = operand.word % self.frame_bytes
        return self.argument(0).word <= start < self.argument(0).word + self._passed_bytes

    @property
    def _passed_bytes(self) -> int:
        return Operand.in_slot(self.first_register, 8).word - self.argument(0).word

    def written(self, results: Sequence[Operand]) -> None:
        self.due = [one for one in self.due if one not in results]

    def clear(self, registers: Sequence[Operand]) -> None:
        for register in registers:
            super().apply(lambda: [np.int64(0)] * len(PLANES), self.planes_of(register))

    def site(self, how: How, kind: str) -> int:
        instruction = self.place.instruction
        name = instruction.name if how is How.APPROXIMATION else ""
        kind = "f32" if kind == "tf32" else kind.removesuffix("x2")
        number = number_of(Site(self.symbol, instruction.line, how, kind, name))
        self.sites.add(number)
        return number

    def own_sites(self, how: How, kind: str) -> list[Operand]:
        """As in `Sites`."""
        second = How.TF32 if flow.is_product(self.place.instruction) else How.FLUSH
        origins = (self.word(self.site(one, kind) << 16) for one in (how, second))
        return [*origins, self.word(self.site(How.CANCELLATION, kind))]

    def collective(self, collective: Collective) -> None:
        # Threads that meet at different shuffles get their results from Python, with no shadow.
        fresh = [one for one in collective.results if one not in collective.sources]
        self.clear([one for one in fresh if one in self.due])
        super().collective(collective)

    def apply(
        self,
        function: Callable[..., Any],
        results: Sequence[Operand],
        *sources: tuple[Source, np.dtype],
        key: Hashable = None,
        on_doubt: Python | None = None,
    ) -> None:
        instruction, kept = self.place.instruction, len(sources)
        is_due, sites = any(one in self.due for one in results), list[Operand]()
        widening: Widening
        if any(map(self._is_passed, [*results, *(source for source, _ in sources)])):
            widening = _moving(kept, False)
        elif flow.moves_bits(instruction) and self._may_be_floats(results):
            kept = flow.STEERED.get(instruction.name, kept)
            widening = _moving(kept, instruction.name in ("shl", "shr"))
        elif is_due and instruction.name in flow.LOGIC:
            widening = _logic
        elif is_due and flow.may_scale(instruction):
            widening = _scaling
        elif is_due and flow.is_product(instruction):
            widening = products.of_mma(instruction, self.mode)
            sites = self.own_sites(How.SUM, instruction.types[0])
        elif is_due and self._has_error(instruction):
            widening = _arithmetic(instruction, self.mode)
            how = flow.how_it_loses(self.program, instruction)
            sites = self.own_sites(how, instruction.types[0])
        else:
            return super().apply(function, results, *sources, key=key, on_doubt=on_doubt)

        rows: list[list[tuple[Source, np.dtype]]] = []
        for position, (source, dtype) in enumerate(sources):
            is_data = position < kept and dtype is not BOOL
            planes = self.shadow(source, dtype.itemsize) if is_data else []
            rows.append([(one, dtype) for one in (source, *planes)])
        widths, width = tuple(map(len, rows)), 1 + len(self.planes)

        def widened(*values: Value) -> list[Value]:
            given = iter(values)
            words: list[Word] = [[next(given) for _ in range(count)] for count in widths]
            found = widening(function, words, Sites(*(list(given) or [None] * 3)))
            return [plane for word in found for plane in word[:width]]

        inner = self.calculation(function, results, sources, key).key
        super().apply(
            widened,
            [plane for one in results for plane in (one, *self.planes_of(one))],
            *(one for row in rows for one in row),
            *((one, I32) for one in sites),
            key=(inner, widening.__code__, widths, width, self.mode if sites else None),
        )
        self.written(results)

    def _may_be_floats(self, results: Sequence[Operand]) -> bool:
        """Not the predicates and the addresses that an instruction works out on its way."""
        name, sizes = self.place.instruction.name, {one.size for one in results}
        is_predicate = sizes == {1} and name not in ("ld", "st")
        is_address = sizes == {8} and name in ("cp", "wmma")
        is_plain = self._plain_results.issuperset(results)
        return self.has_floats and not (is_predicate or is_address or is_plain)

    def _has_error(self, instruction: Instruction) -> bool:
        if not flow.is_arithmetic(instruction):
            return False
        return not flow.rounds_on_purpose(self.program, instruction)


def _listed(found: Any) -> list[Value]:
    return list(found) if isinstance(found, list | tuple) else [found]


def _moving(kept: int, is_shift: bool) -> Widening:
    def widening(function: Callable[..., Any], words: list[Word], sites: Sites) -> Sequence[Word]:
        planes = []
        for n in range(1 + len(PLANES)):
            found = _listed(function(*(word[min(n, len(word) - 1)] for word in words)))
            if n and is_shift:  # one that tears a number apart leaves it no shadow
                found = [np.where(words[1][0] & 15 == 0, found[0], 0)]
            planes.append(found)
        return list(zip(*planes, strict=True))

    return widening


def _logic(function: Callable[..., Any], words: list[Word], sites: Sites) -> Sequence[Word]:
    """Where 16 bits come through, so does their shadow. A change of sign is the error's too."""
    result = function(*(word[0] for word in words))
    shadows = []
    for bits, error, *others in words:
        changed, count = bits ^ result, result.itemsize // 2
        masks = [-(piece & 0x7FFF == 0).astype(piece.dtype) for piece in split(changed, count)]
        shadows.append([plane & cast(join(*masks), bits.dtype) for plane in (error, *others)])
        # Zeros stay zeros, so that they spoil no other source's shadow.
        signs = [-(one != 0).astype(one.dtype) & -0x8000 for one in split(shadows[-1][0], count)]
        shadows[-1][0] ^= changed & cast(join(*signs), bits.dtype)
    return [[result, *(reduce(or_, planes) for planes in zip(*shadows, strict=True))]]


def _scaling(function: Callable[..., Any], words: list[Word], sites: Sites) -> Sequence[Word]:
    """A float32 whose exponent alone has changed keeps its relative error."""
    result = function(*(word[0] for word in words))
    error = blame = result & 0
    for word in words:
        (number,) = unpack("f32", word)
        is_float = cast(number.blame, U32) >> 16 + SITE_BITS == FORMAT_CODES["f32"]
        scaled = number.error * (cast(result, F32) / number.value)
        is_scaled = is_float & ((word[0] ^ result) & 0x7FFFFF == 0) & np.isfinite(scaled)
        error = np.where(is_scaled, cast(scaled, I32), error)
        blame = np.where(is_scaled, number.blame, blame)
    return [[result, error, blame, result & 0]]


def _arithmetic(instruction: Instruction, mode: Mode) -> Widening:
    to, kind = instruction.types[0], instruction.types[-1]
    is_float = kind.removesuffix("x2") in FORMAT_CODES
    dtype = F64 if "f64" in (to, kind) or not is_float else F32

    def numbers_in(word: Word) -> list[Number]:
        numbers = unpack(kind, word) if is_float else [Number(word[0], word[0] & 0, word[0] & 0)]
        return [Number(v.astype(dtype), e.astype(dtype), b.astype(I32)) for v, e, b in numbers]

    def widening(function: Callable[..., Any], words: list[Word], sites: Sites) -> Sequence[Word]:
        bits = function(*(word[0] for word in words))
        # A directed rounding in float64 has some values of its own before the operands.
        each = list(map(numbers_in, words[1 - len(instruction.operands) :]))
        # A conversion of two numbers has the top one first.
        operands = each[::-1] if instruction.name == "cvt" else zip(*each, strict=True)
        numbers = [
            arithmetic.follow(instruction, result.astype(dtype), its, sites, mode)
            for result, its in zip(arithmetic.values_in(to, bits), operands, strict=True)
        ]
        return [arithmetic.finish(to, bits, numbers, mode)]

    return widening
