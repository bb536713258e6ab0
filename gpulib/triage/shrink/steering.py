"""Which of a kernel's parameters lead to data that can make it fault.

Data *steers* if it can reach an address, a branch or a divisor. In

    out[i] = table[ids[i]];

`ids` steers, and `table` does not: whatever it holds, the same threads touch the same bytes. So
zeros can stand for `table`, before and after the kernel is mended, and for `ids` they cannot.

The analysis ignores the order of the instructions. So it can call harmless data steering, which
only keeps real data in a reproducer, but not the reverse.
"""

from bisect import bisect
from typing import NamedTuple

from gpulib.emulator.ptx.dataflow import DataFlow, Pointers
from gpulib.emulator.ptx.parse import SPACES, Address, Instruction, PtxFunction, read_source

_OTHER = -1  # stands for a parameter, for all memory that comes from none: shared, local, variables
_CONTROL = ("bra", "brx", "call", "bar", "barrier", "nanosleep")


class ParameterUses(NamedTuple):
    """Parameters are given by their positions."""

    steering: set[int]
    written: set[int]  # those through which the kernel may store
    has_variables: bool  # it uses a `__device__` or `__constant__` variable of its module
    uses_grid_size: bool


def data_flow(ptx: str, symbol: str) -> ParameterUses:
    source = read_source(ptx)
    kernel = source.kernel(symbol)
    memory = _Memory(kernel, DataFlow(kernel, source.parse(kernel, "", {})))
    # The compiler's own tables and strings have names that start with $ or __.
    variables = [
        name
        for name, declaration in source.declarations.items()
        if not declaration.startswith(".shared") and not name.startswith(("$", "__"))
    ]
    reachable = [each for each in source.functions.values() if each is kernel or not each.is_kernel]
    is_used = any(name in function.text for name in variables for function in reachable)
    steering, written = memory.steering() - {_OTHER}, memory.written() - {_OTHER}
    return ParameterUses(steering, written, is_used, "%nctaid" in ptx)


class _Memory:
    """Follows data through memory. A *place* is all that one parameter points to, or _OTHER."""

    def __init__(self, kernel: PtxFunction, flow: DataFlow) -> None:
        self._flow = flow
        self._starts = list(kernel.offsets.values())
        self._wide = {n for n, each in enumerate(kernel.parameters) if each.size >= 8}
        self._calls = [one for one in flow.effects if one.name == "call"]
        self._stores = {one: self._places(one, 0) for one in flow.effects if _is_store(one)}

    def written(self) -> set[int]:
        return self._passed_on(self._calls).union(*self._stores.values())

    def steering(self) -> set[int]:
        effects = self._flow.effects
        names = [base for one in effects for base in _bases(one)]
        names += [name for one in effects if _decides(one) for name in effects[one].sources]
        # A callee may do anything with a pointer, and one that is in memory cannot be followed.
        found = self._passed_on([*self._calls, *self._stores])
        pending = dict(self._stores)
        while True:
            loads = (one for one in self._flow.flowing_into(names, lambda _: True) if _bases(one))
            found = found.union(*(self._places(one, -1) for one in loads))
            # What is stored where steering data is loaded from steers too.
            stores = [one for one, places in pending.items() if places & found]
            if not stores:
                return found
            for store in stores:
                del pending[store]
                names += effects[store].sources
                found |= self._places(store, -1)  # a copy's source

    def _places(self, instruction: Instruction, which: int) -> set[int]:
        """What its first or its last address may point into."""
        # A copy names two spaces, in the order of its addresses.
        words = (word.partition("::")[0] for word in instruction.modifiers)
        spaces = [word for word in words if word in SPACES] or ["generic"]
        if spaces[which] in ("shared", "local"):
            return {_OTHER}
        pointers = self._flow.pointers([_bases(instruction)[which]])
        places = self._positions(pointers)
        if pointers.unknown or (spaces[which] == "global" and not places):
            return {*self._wide, _OTHER}
        return places if spaces[which] == "global" else {*places, _OTHER}

    def _passed_on(self, instructions: list[Instruction]) -> set[int]:
        """The parameters whose pointers these take as data."""
        names = [
            name
            for one in instructions
            for name in self._flow.effects[one].sources
            if name not in _bases(one)
        ]
        return self._positions(self._flow.pointers(names))

    def _positions(self, pointers: Pointers) -> set[int]:
        return {bisect(self._starts, offset) - 1 for offset in pointers.parameters}


def _bases(instruction: Instruction) -> list[str]:
    """The registers or variables of its addresses. A parameter is no memory."""
    if instruction.has("param"):
        return []
    return [operand.base for operand in instruction.operands if isinstance(operand, Address)]


def _is_store(instruction: Instruction) -> bool:
    is_first = bool(_bases(instruction)) and isinstance(instruction.operands[0], Address)
    return is_first or instruction.name == "atom"


def _decides(instruction: Instruction) -> bool:
    is_division = instruction.name in ("div", "rem") and instruction.types[0][0] in "su"
    return is_division or instruction.name in _CONTROL
