"""Undoes LLVM's widening of a 16-bit atomic, such as a bfloat16 sum before Hopper.

LLVM makes it a loop of compare-and-swap on the 32-bit word around the element:

    and  word, address, -4
    ld   expected, [word]
    ...  new = expected & ~(0xffff << shift) | result << shift
    atom.cas.b32 found, [word], expected, new

The other half of that word may be past the array's end, unwritten, or another thread's. It is put
back as it was, so none of that is a fault. Here the loop swaps only its own half, and sees zeros in
the other.
"""

from gpulib.emulator.ptx.parse import Address, Body, Instruction

Writers = dict[str, Instruction]

_WORDS = (("b32",), ("u32",))


def narrow_atomics(body: Body) -> None:
    code = [one for one in body.code if isinstance(one, Instruction)]
    swaps = [one for one in code if one.has("cas") and one.types == ("b32",) and not one.guard]
    if not swaps:
        return
    writers = {
        one.operands[0]: one for one in code if one.operands and isinstance(one.operands[0], str)
    }
    replacements: dict[Instruction | str, list[Instruction]] = {}
    for swap in swaps:
        word, shift = swap.operands[1], _shift_of_half(swap, writers)
        aligning = _writer(writers, word.base, "and")
        if not shift or word.offset or not aligning or aligning.operands[2] != "-4":
            continue
        address, kind = f"{word.base}#element", aligning.types[0]
        body.registers |= {address: kind, "#wide": "b32", "#expected": "b16", "#new": "b16"}
        keeping = Instruction(f"mov.{kind}", [address, aligning.operands[1]])
        replacements[aligning] = [keeping.in_place_of(aligning), aligning]
        replacements[swap] = [one.in_place_of(swap) for one in _swap_half(swap, address, shift)]
        for load in code:
            if load.name == "ld" and load.operands[1] == word and load.types in _WORDS:
                guess = Instruction("mov.b32", [load.operands[0], "0"])  # any first guess will do
                replacements[load] = [guess.in_place_of(load)]
    body.code[:] = [new for old in body.code for new in replacements.get(old, [old])]


def _writer(writers: Writers, register: str, name: str) -> Instruction | None:
    writer = writers.get(register)
    return writer if writer and writer.name == name else None


def _shift_of_half(swap: Instruction, writers: Writers) -> str | None:
    """`shift`, if the new value is made as above from a `result` of 16 bits."""
    joining = _writer(writers, swap.operands[3], "or")
    for part in joining.operands[1:] if joining else ():
        if shifting := _writer(writers, part, "shl"):
            result, shift = shifting.operands[1:]
            widening = _writer(writers, result, "cvt")
            if widening and widening.types == ("u32", "u16"):
                return shift
    return None


def _swap_half(swap: Instruction, address: str, shift: str) -> list[Instruction]:
    found, _, expected, new = swap.operands[:4]
    opcode = swap.opcode.replace(".b32", ".b16")
    return [
        Instruction("shr.u32", ["#wide", expected, shift]),
        Instruction("cvt.u16.u32", ["#expected", "#wide"]),
        Instruction("shr.u32", ["#wide", new, shift]),
        Instruction("cvt.u16.u32", ["#new", "#wide"]),
        Instruction(opcode, ["#new", Address(address, 0), "#expected", "#new"]),
        Instruction("cvt.u32.u16", ["#wide", "#new"]),
        Instruction("shl.b32", [found, "#wide", shift]),
    ]
