"""Which of a kernel's parameters lead to data that can make it fault.

Data *steers* if it can reach an address, a branch or a divisor. In

    out[i] = table[ids[i]];

`ids` steers, and `table` does not: whatever it holds, the same threads touch the same bytes. So
zeros can stand for `table`, before and after the kernel is mended, and for `ids` they cannot.

The analysis ignores the order of the instructions. So it can call harmless data steering, which
only keeps real data in a reproducer, but not the reverse.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from gpulib.emulator.ptx.parse import Address, Instruction, read_source

_ON_CHIP = "shared or local memory"  # stands for a parameter where an address comes from none
_CONTROL = ("bra", "brx", "call", "bar", "barrier", "nanosleep")


class DataFlow(NamedTuple):
    """Parameters are given by their positions."""

    steering: set[int]
    written: set[int]  # those through which the kernel may store
    has_variables: bool  # it uses a `__device__` or `__constant__` variable of its module


def data_flow(ptx: str, symbol: str) -> DataFlow:
    source = read_source(ptx)
    kernel = source.kernel(symbol)
    code = [each for each in source.parse(kernel, "", {}).code if isinstance(each, Instruction)]
    flow = _Flow([variable.name for variable in kernel.parameters if variable.size >= 8])
    size = -1
    while size != flow.size():
        size = flow.size()
        for instruction in code:
            flow.follow(instruction)
    # The compiler's own tables and strings have names that start with $ or __.
    variables = [
        name
        for name, declaration in source.declarations.items()
        if not declaration.startswith(".shared") and not name.startswith(("$", "__"))
    ]
    reachable = [each for each in source.functions.values() if each is kernel or not each.is_kernel]
    is_used = any(name in function.text for name in variables for function in reachable)
    steering, written = (
        {position for position, each in enumerate(kernel.parameters) if each.name in names}
        for names in (flow.steering, flow.written)
    )
    return DataFlow(steering, written, is_used)


class _Flow:
    def __init__(self, parameters: list[str]) -> None:
        """`parameters` are those that are wide enough to hold a pointer."""
        # By register: the parameters that it may point into, and whose data it may be made from.
        self.points: dict[str, set[str]] = defaultdict(set, {name: {name} for name in parameters})
        self.data: dict[str, set[str]] = defaultdict(set)
        self.stored: dict[str, set[str]] = defaultdict(set)  # whose data went where
        self.steering: set[str] = set()
        self.written: set[str] = set()

    def size(self) -> int:
        tables = (self.points, self.data, self.stored)
        return sum(len(names) for table in tables for names in table.values()) + len(self.steering)

    def follow(self, instruction: Instruction) -> None:
        operands = instruction.operands
        addresses = [operand.base for operand in operands if isinstance(operand, Address)]
        is_store = bool(operands) and isinstance(operands[0], Address)
        has_result = not is_store and instruction.name not in _CONTROL
        sources = _registers(operands[1:] if has_result else operands)
        points, data = _union(self.points, sources), _union(self.data, sources)
        self.steering |= _union(self.data, [*addresses, instruction.guard.lstrip("! ")])
        is_division = instruction.name in ("div", "rem") and instruction.types[0][0] in "su"
        if is_division or instruction.name in _CONTROL:
            self.steering |= data
        if instruction.has("param"):
            points |= _union(self.points, addresses)
            if is_store:  # an argument of a call, which may do anything with it
                self.steering |= points | data
                self.written |= points
        else:
            places = [self._places(instruction, base) for base in addresses]
            for place in places[1:] if is_store else places:
                data |= place | _union(self.stored, list(place))
            if is_store or instruction.name == "atom":
                self.written |= places[0]
                self.steering |= points  # once a pointer is in memory, it cannot be followed
                for name in places[0]:
                    self.stored[name] |= data
        for register in _registers(operands[:1]) if has_result else ():
            self.points[register] |= points
            self.data[register] |= data

    def _places(self, instruction: Instruction, base: str) -> set[str]:
        """What an address may point into. A copy to shared memory names both spaces."""
        is_on_chip = any(word.startswith(("shared", "local")) for word in instruction.modifiers)
        if is_on_chip and not instruction.has("global"):
            return {_ON_CHIP}
        if instruction.has("global") and not is_on_chip:
            return self.points[base] or {_ON_CHIP}
        return self.points[base] | {_ON_CHIP}


def _registers(operands: list[Any]) -> list[str]:
    """The names in operands. One may be a vector, or a pair such as `%r1|%p1`."""
    texts = [each for operand in operands if type(operand) is list for each in operand]
    texts += [operand for operand in operands if isinstance(operand, str)]
    return [name.strip("! ") for text in texts for name in text.split("|")]


def _union(table: dict[str, set[str]], keys: list[str]) -> set[str]:
    return set().union(*(table[key] for key in keys))
