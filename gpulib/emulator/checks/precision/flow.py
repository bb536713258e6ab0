"""What each instruction does to a shadow, and which registers need one."""

from gpulib.emulator.checks.precision.arithmetic import RULES, SUMS
from gpulib.emulator.checks.precision.shadow import FORMAT_CODES, HALVES
from gpulib.emulator.checks.precision.sites import How
from gpulib.emulator.instructions.rounding import FORMATS
from gpulib.emulator.program import Program, remembered
from gpulib.emulator.ptx.parse import Instruction, is_number, names_in

LOADS = ("ld", "ldu", "ldmatrix", "wmma", "atom", "call")
STORES = ("st", "stmatrix", "wmma", "atom", "red", "call")
LOGIC = ("and", "or", "xor", "lop3")
# These move the bits of so many operands. The others say where to.
STEERED = {"selp": 2, "slct": 2, "prmt": 2, "shfl": 1, "shl": 1, "shr": 1}
STEERED |= {"getparam": 1, "setparam": 2}
# CUDA's maths functions add 1.5 * 2**23, or 1.5 * 2**52, to round to a whole number.
_ROUNDING_CONSTANTS = ("0F4B40", "0FCB40", "0D4338", "0DC338")


def _formats(instruction: Instruction) -> list[str]:
    return [kind for one in instruction.types if (kind := one.removesuffix("x2")) in FORMATS]


def is_product(instruction: Instruction) -> bool:
    is_mma = instruction.name == "mma" or instruction.which("mma", "mma_async")
    return bool(is_mma and _formats(instruction))


def is_arithmetic(instruction: Instruction) -> bool:
    """On floats. FP8 and whole numbers are made on purpose, and count as exact."""
    if instruction.name not in RULES or instruction.which("rni", "rzi", "rmi", "rpi"):
        return False
    is_float = instruction.types[0].removesuffix("x2") in FORMAT_CODES
    return is_float and all(kind in FORMAT_CODES for kind in _formats(instruction))


def has_halves(program: Program) -> bool:
    return any(kind in HALVES for one in program.effects for kind in _formats(one))


def moves_bits(instruction: Instruction) -> bool:
    if instruction.name == "cvt":
        return not _formats(instruction) and not instruction.which("sat", "pack")
    moves = (*LOADS, *STORES, *STEERED, "mov", "movmatrix", "cp", "ret")
    return instruction.name in moves and not is_product(instruction)


def may_scale(instruction: Instruction) -> bool:
    """`logf` and `ldexpf` change a float's exponent by a sum of integers."""
    return instruction.opcode in ("add.s32", "sub.s32")


def constant_in(program: Program, operand: str) -> str:
    """The number that an operand always is, as the PTX writes it, or ""."""
    writers = program.writers.get(operand, [])
    if len(writers) == 1 and writers[0].name == "mov" and isinstance(writers[0].operands[1], str):
        operand = writers[0].operands[1]
    return operand.upper() if is_number(operand) else ""


def rounds_on_purpose(program: Program, instruction: Instruction) -> bool:
    """What follows uses the rounded number's bits, so the exact one would mislead."""
    if instruction.name not in SUMS:
        return False
    return constant_in(program, instruction.operands[-1]).startswith(_ROUNDING_CONSTANTS)


def how_it_loses(program: Program, instruction: Instruction) -> How:
    def is_sum(one: Instruction) -> bool:
        """Before Hopper, a product of bfloat16 is an `fma` that adds a constant zero."""
        is_scaling = one.name in ("fma", "mad") and constant_in(program, one.operands[-1])
        return one.name in SUMS and not is_scaling

    if instruction.types[0] == "tf32":
        return How.TF32
    if instruction.which("approx", "full"):
        return How.APPROXIMATION
    if instruction.name == "cvt":  # a narrow sum may be a wide one that is then rounded
        writers = program.writers.get(instruction.operands[1], [])
        is_of_sum = any(is_sum(one) and one.line == instruction.line for one in writers)
        return How.SUM if is_of_sum and is_arithmetic(writers[0]) else How.ROUNDING
    return How.SUM if is_sum(instruction) else How.ROUNDING


def _passes_on(instruction: Instruction) -> bool:
    moves = moves_bits(instruction) and instruction.name not in LOADS
    return moves or instruction.name in LOGIC or may_scale(instruction)


@remembered
def shadowed(program: Program) -> set[str]:
    """The registers that may get a float with an error, and give it to arithmetic or to memory."""
    givers = set() if program.function.is_kernel else set(program.parameter_words)
    takers: list[str] = []
    for one, (results, sources) in program.effects.items():
        computes = is_arithmetic(one) or is_product(one)
        if computes or (one.name in LOADS and not one.has("param")):
            givers.update(results)
        if computes or one.name == "ret":
            takers += sources
        elif one.name in STORES and not one.has("load"):
            takers += names_in(one.operands[2 if one.name in ("atom", "call") else 1 :])
    behind = program.dataflow.flowing_into(takers, _passes_on)
    steps = [program.effects[one] for one in program.effects if one in behind and _passes_on(one)]
    count = 0
    while count != len(givers):
        count = len(givers)
        for results, sources in steps:
            givers.update(results if not givers.isdisjoint(sources) else ())
    needed = {*takers, *(name for _, sources in steps for name in sources)}
    return {name for name in givers & needed if program.size(name) > 1}
