"""Rewrites a function into fewer, plainer forms, so that the rules need not know the others."""

from collections.abc import Iterator
from dataclasses import replace

from gpulib.emulator.ptx.atomics import narrow_atomics
from gpulib.emulator.ptx.parse import (
    Address,
    Body,
    Instruction,
    PtxFunction,
    Variable,
    integer,
    malformed,
    names_in,
)
from gpulib.emulator.values import DTYPES

LoweredCode = list[Instruction | str]

UNSET = "#unset"  # a register that nothing writes


def lower(function: PtxFunction, body: Body) -> LoweredCode:
    _separate_local_arrays(body)
    if function.maps_tiles:  # the same loop, written by hand, does touch the whole word
        narrow_atomics(body)
    body.registers |= {"%carry": "pred", UNSET: "b64"}
    return list(_Lowering(function, body).run())


def words(name: str, variable: Variable) -> list[str]:
    """The 64-bit registers that carry a call's parameter."""
    if variable.space == "reg":
        return [name]
    return [f"{name}#{index}" for index in range(-(-variable.size // 8))]


def listed(operand: str | list[str]) -> list[str]:
    return operand if isinstance(operand, list) else [operand]


class _Lowering:
    def __init__(self, function: PtxFunction, body: Body) -> None:
        self.function, self.body = function, body
        own = [] if function.is_kernel else function.parameters + function.results
        self.parameters = {variable.name: variable for variable in own}
        self.parameters |= {n: v for n, v in body.variables.items() if v.space == "param"}
        for name, variable in self.parameters.items():
            kind = variable.type if variable.space == "reg" else "b64"
            body.registers |= dict.fromkeys(words(name, variable), kind)
        self.results = self.words([variable.name for variable in function.results])
        self.begun: set[str] = set()
        self.incomplete = self.incomplete_words()

    def incomplete_words(self) -> set[str]:
        """Those with bytes that no `st.param` fills: the compiler leaves out an unset value."""
        unfilled = {
            (name, byte)
            for name, variable in self.parameters.items()
            if variable.space == "param"
            for byte in range(variable.size)
        }
        for one in self.body.code:
            if isinstance(one, Instruction) and one.name == "st" and one.has("param"):
                (base, start), data = one.operands[:2]
                size = DTYPES[one.types[0]].itemsize * len(listed(data))
                unfilled -= {(base, byte) for byte in range(start, start + size)}
        return {f"{name}#{byte // 8}" for name, byte in unfilled}

    def blank(self, word: str) -> str:
        """What a word holds before its first store. A zero is faster, where none of it stays."""
        return UNSET if word in self.incomplete else "0"

    def words(self, names: list[str]) -> list[str]:
        return [
            word
            for name in names
            for word in (words(name, self.parameters[name]) if name in self.parameters else [name])
        ]

    def run(self) -> Iterator[Instruction | str]:
        yield from self.prologue()
        for number, instruction in enumerate([*self.body.code, Instruction("ret", [])]):
            if isinstance(instruction, str):
                yield instruction
            elif instruction.guard and instruction.name != "bra":
                opposite = (
                    instruction.guard[1:]
                    if instruction.guard[0] == "!"
                    else "!" + instruction.guard
                )
                yield Instruction("bra", [[f"#{number}"]], opposite).in_place_of(instruction)
                instruction.guard = ""
                yield from self.rewrite(instruction)
                yield f"#{number}"
            else:
                yield from self.rewrite(instruction)

    def prologue(self) -> Iterator[Instruction]:
        """Clear the results, and copy to local memory each parameter whose address is taken."""
        for word in self.results:
            yield Instruction(f"mov.{self.body.registers[word]}", [word, self.blank(word)])
        self.begun.update(self.results)
        moved = {
            str(instruction.operands[-1])
            for instruction in self.body.code
            if isinstance(instruction, Instruction) and instruction.name in ("mov", "cvta")
        }
        for name, variable in self.parameters.items():
            if name in moved and variable.space == "param":
                size = -(-variable.size // 8) * 8
                self.body.variables[name] = replace(variable, space="local", size=size)
                for index, word in enumerate(words(name, variable)):
                    yield Instruction("st.local.b64", [Address(name, 8 * index), word])

    def rewrite(self, instruction: Instruction) -> Iterator[Instruction]:
        operands = instruction.operands
        if instruction.name in ("ld", "st") and instruction.has("param"):
            address, data = operands[1::-1] if instruction.name == "ld" else operands[:2]
            if address.base in self.parameters:
                yield from self.parameter_access(instruction, address, listed(data))
                return
        elif instruction.name == "call":
            results = operands.pop(0) if isinstance(operands[0], list) else []
            if not operands or not isinstance(operands[0], str):
                raise malformed(instruction, "names no function")
            arguments = next((part for part in operands if isinstance(part, list)), [])
            instruction.operands = [self.words(results), operands[0], self.words(arguments)]
        elif instruction.name == "ret":
            instruction.operands = [self.results]
        elif instruction.has("mma_async") and operands:  # it adds to its results
            operands.append(operands[0])
        if instruction.name in ("addc", "subc", "madc"):
            operands.append("%carry")
        if instruction.has("cc"):
            operands[0] = [operands[0], "%carry"]
        if instruction.name in ("st", "red") and instruction.has("async") and len(operands) == 3:
            yield from _counted(instruction)
        elif instruction.name in ("atom", "red") and instruction.which("v2", "v4", "v8"):
            yield from _each_element(instruction)
        else:
            yield instruction

    def parameter_access(
        self, instruction: Instruction, address: Address, names: list[str]
    ) -> Iterator[Instruction]:
        kind = instruction.types[0]
        for index, name in enumerate(names):
            number, byte = divmod(address.offset + index * DTYPES[kind].itemsize, 8)
            word, shift = f"{address.base}#{number}", str(8 * byte)
            if word not in self.body.registers:
                raise malformed(instruction, "reaches outside its parameter")
            if instruction.name == "ld":
                yield Instruction(f"getparam.{kind}", [name, word, shift]).in_place_of(instruction)
            else:
                before = word if word in self.begun else self.blank(word)
                self.begun.add(word)
                yield Instruction(f"setparam.{kind}", [word, before, name, shift]).in_place_of(
                    instruction
                )


def _each_element(instruction: Instruction) -> Iterator[Instruction]:
    """An atomic on a vector is one for each element."""
    *results, (base, offset), values = instruction.operands[: 2 + (instruction.name == "atom")]
    opcode = instruction.opcode.replace(f".{instruction.which('v2', 'v4', 'v8')}", "")
    opcode = opcode.replace(".L2::cache_hint", "")
    for number, value in enumerate(values):
        address = Address(base, offset + number * DTYPES[instruction.types[0]].itemsize)
        operands = [*(names[number] for names in results), address, value]
        yield Instruction(opcode, operands).in_place_of(instruction)


def _counted(instruction: Instruction) -> Iterator[Instruction]:
    """`st.async` and `red.async` write, and then tell an mbarrier of the bytes."""
    address, values, barrier = instruction.operands
    words = instruction.opcode.split(".")
    opcode = ".".join(word for word in words if not word.startswith(("async", "mbarrier")))
    nbytes = str(DTYPES[instruction.types[0]].itemsize * len(listed(values)))
    space = ".shared::cluster" if instruction.has("shared::cluster") else ""
    yield Instruction(opcode, [address, values]).in_place_of(instruction)
    yield Instruction(f"mbarrier.complete_tx{space}.b64", [barrier, nbytes]).in_place_of(
        instruction
    )


def _separate_local_arrays(body: Body) -> None:
    """Make each local array a variable of its own, so that an overrun into the next one shows.

    The compiler packs them into one depot, and finds each by adding its offset to %SP or %SPL.
    """
    depot = next((name for name in body.variables if name.startswith("__local_depot")), None)
    if depot is None:
        return
    uses = {
        index: instruction
        for index, instruction in enumerate(body.code)
        if isinstance(instruction, Instruction)
        and not {"%SP", "%SPL"}.isdisjoint(names_in(instruction.operands))
        and instruction.operands[0] not in ("%SP", "%SPL")
    }
    if not all(
        use.opcode == "add.u64" and use.operands[1] in ("%SP", "%SPL") and use.operands[2].isdigit()
        for use in uses.values()
    ):
        return
    whole = body.variables[depot]
    if any(integer(use.operands[2]) >= whole.size for use in uses.values()):
        return
    starts = sorted({integer(use.operands[2]) for use in uses.values()})
    for start, end in zip(starts, [*starts[1:], whole.size], strict=False):
        body.variables[f"{depot}#{start}"] = replace(whole, size=end - start)
    for index, use in uses.items():
        target, pointer, offset = use.operands
        opcode = "mov.u64" if pointer == "%SPL" else "cvta.local.u64"
        body.code[index] = Instruction(
            opcode, [target, f"{depot}#{offset}"], use.guard
        ).in_place_of(use)
