"""The types and operands that each instruction takes, so that the rules can rely on them.

A form is written as in the PTX manual: names, the modifiers that select it, the types that it may
have, and its operands. The first form that fits an instruction's name, modifiers and types decides.

    T, U, V     a register, number or symbol of the instruction's first, second or third type
    W           of twice the size of T
    u32, pred   of that type
    T+          the register may be wider
    {T+}        as many as `.v2` or `.v4` says
    T|pred      a second result may follow a bar
    []          an address
    imm         an integer
    ...?        may be left out
    any         the rule checks it
"""

import re
from functools import cache
from typing import Any, NamedTuple

from gpulib.emulator.ptx.flow import has_result
from gpulib.emulator.ptx.lower import listed
from gpulib.emulator.ptx.parse import Address, Instruction, integer, is_number, malformed
from gpulib.emulator.values import DTYPES

BITS = "b16 b32 b64"
INTEGERS = "s16 s32 s64 u16 u32 u64"
WORDS = "s32 u32"
HALVES = "f16 f16x2 bf16 bf16x2"
FLOATS = f"f32 f64 {HALVES}"
NUMBERS = f"s8 u8 {INTEGERS} f16 bf16 f32 f64"
ANY = f"b8 {BITS} {NUMBERS} {HALVES}"
ORDERINGS = "eq/ne/lt/le/gt/ge"
INTEGER_TESTS = f"{ORDERINGS}/lo/ls/hi/hs"
FLOAT_TESTS = f"{ORDERINGS}/equ/neu/ltu/leu/gtu/geu/num/nan"
COMBINED = "and/or/xor"
ROUNDED = "rn/rz/rm/rp"


class Form(NamedTuple):
    names: str
    modifiers: str  # all are needed; "a/b" is either, and "!a/b" is neither
    types: list[str]
    operands: str


def _comparisons(tests: str, types: str) -> list[Form]:
    results = f"{WORDS} f32 {HALVES}"
    return [
        Form("setp", f"{tests} {COMBINED}", [types], "pred|pred T T pred"),
        Form("setp", tests, [types], "pred|pred T T"),
        Form("set", f"{tests} {COMBINED}", [f"{results} s16 u16", types], "T U U pred"),
        Form("set", tests, [f"{results} s16 u16", types], "T U U"),
    ]


def _atomics(operations: str, types: str, operands: str) -> list[Form]:
    return [
        Form("atom", operations, [types], f"{{T}} [] {operands} b64?"),
        Form("red", f"{operations} !async", [types], f"[] {operands} b64?"),
    ]


FORMS = [
    # Arithmetic.
    Form("add min max", "", ["s16x2 u16x2"], "T T T"),
    Form("add sub", "sat", ["s32"], "T T T"),
    Form("add sub addc subc", "!sat", [INTEGERS], "T T T"),
    Form("mul", "wide", ["s16 u16 s32 u32"], "W T T"),
    Form("mad", "wide !cc/sat", ["s16 u16 s32 u32"], "W T T W"),
    Form("mul", "lo/hi", [INTEGERS], "T T T"),
    Form("mad madc", "!wide/sat", [INTEGERS], "T T T T"),
    Form("mul24", "lo/hi", [WORDS], "T T T"),
    Form("mad mad24", "lo/hi", [WORDS], "T T T T"),
    Form("div rem min max", "", [INTEGERS], "T T T"),
    Form("abs neg", "", [INTEGERS], "T T"),
    Form("sad", "", [INTEGERS], "T T T T"),
    Form("dp4a dp2a", "", [WORDS, WORDS], "T T U s32"),
    Form("vabsdiff2 vabsdiff4", "", [WORDS] * 3, "any any any any"),
    Form("add sub mul div", "!cc/NaN", [FLOATS], "T T T"),
    Form("fma mad", "!cc/NaN/approx", [FLOATS], "T T T T"),
    Form("min max copysign", f"!{ROUNDED}/approx", [FLOATS], "T T T"),
    Form("abs neg", f"!{ROUNDED}/NaN", [FLOATS], "T T"),
    Form("rcp sqrt", "!NaN", ["f32 f64"], "T T"),
    Form("rsqrt", f"!{ROUNDED}/NaN", ["f32 f64"], "T T"),
    Form("sin cos lg2 ex2 tanh", "approx !NaN", [f"f32 {HALVES}"], "T T"),
    Form("testp", "finite/infinite/number/notanumber/normal/subnormal", ["f32 f64"], "pred T"),
    # Comparison and selection.
    *_comparisons(f"!ftz {INTEGER_TESTS}", f"{BITS} {INTEGERS}"),
    *_comparisons(FLOAT_TESTS, FLOATS),
    Form("selp", "", [f"{BITS} {INTEGERS} {FLOATS}"], "T T T pred"),
    Form("slct", "", [f"{BITS} {INTEGERS} f32 f64", "s32 f32"], "T T T U"),
    # Bits.
    Form("and or xor", "", [f"pred {BITS} {INTEGERS}"], "T T T"),
    Form("not", "", [f"pred {BITS}"], "T T"),
    Form("cnot brev", "", [BITS], "T T"),
    Form("popc clz bfind", "", [f"{BITS} {INTEGERS}"], "u32 T"),
    Form("lop3", "", ["b32"], "T T T T imm"),
    Form("shl shr", "", [f"{BITS} {INTEGERS}"], "T T u32"),
    Form("shf fns prmt", "", ["b32"], "T T T T"),
    Form("bfe", "", [f"{WORDS} s64 u64"], "T T u32 u32"),
    Form("bfi", "", ["b32 b64"], "T T T u32 u32"),
    Form("bmsk szext", "", [f"b32 {WORDS}"], "T T T"),
    # Moves and conversions.
    Form("mov", "", [f"pred {ANY}"], "any any"),
    Form("cvta", "", ["u32 u64"], "T T"),
    Form("mapa", "", ["u32 u64"], "T T u32"),
    Form("getctarank", "", ["u32 u64"], "u32 T"),
    Form("isspacep", "", [], "pred u64"),
    Form("cvt", "pack", ["u16 s16", "s32"], "b32 U U"),
    Form("cvt", "pack", ["u8 s8 u4 s4 u2 s2", "s32", "b32"], "b32 U U V"),
    Form("cvt", "rn satfinite", ["e4m3x2 e5m2x2", "f32"], "T U U"),
    Form("cvt", "rn satfinite", ["e4m3x2 e5m2x2", "f16x2"], "T U"),
    Form("cvt", "rn", ["f16x2", "e4m3x2 e5m2x2"], "T U"),
    Form("cvt", "rn/rz !pack", ["f16x2 bf16x2", "f32"], "T U U"),
    Form("cvt", "rna/rn/rz !pack", ["tf32", "f32"], "T U"),
    Form("cvt", "satfinite rn/rz !pack", ["f16 bf16", "f32"], "T+ U+"),
    Form("cvt", "!pack/rna/satfinite", [NUMBERS, NUMBERS], "T+ U+"),
    Form("ld ldu", "", [ANY], "{T+} [] b64?"),
    Form("st red", "async mbarrier::complete_tx::bytes", [ANY], "[] {T} []"),
    Form("st", "!async", [ANY], "[] {T+} b64?"),
    Form("createpolicy", "", ["b64"], "T any? any? any?"),
    Form("prefetch prefetchu applypriority discard", "", [], "[] imm?"),
    Form("nanosleep", "", ["u32"], "T"),
    Form("pmevent", "", [], "imm"),
    # Atomics and synchronisation.
    *_atomics("cas", BITS, "T T"),
    *_atomics("and/or/xor/exch", f"{BITS} {INTEGERS}", "T"),
    *_atomics("min/max/inc/dec", INTEGERS, "T"),
    *_atomics("add", f"{INTEGERS} {FLOATS}", "{T}"),
    Form("fence", "tensormap::generic acquire", [], "[] imm"),
    Form("membar fence exit trap ret griddepcontrol", "", [], ""),
    Form("setmaxnreg", "inc/dec", ["u32"], "imm"),
    Form("barrier", "cluster arrive/wait", [], ""),
    Form("bar", "warp sync !red/arrive", [], "b32"),
    Form("bar barrier", "red popc !warp/arrive", ["u32"], "T u32 any any?"),
    Form("bar barrier", "red and/or !warp/arrive/popc", ["pred"], "T u32 any any?"),
    Form("bar barrier", "arrive !warp/red/popc/and/or", [], "u32 u32"),
    Form("bar barrier", "!warp/red/popc/and/or", [], "u32 u32?"),
    Form("mbarrier", "init", ["b64"], "[] u32"),
    Form("mbarrier", "inval", ["b64"], "[]"),
    Form("mbarrier", "test_wait/try_wait parity", ["b64"], "pred [] u32 u32?"),
    Form("mbarrier", "test_wait/try_wait", ["b64"], "pred [] T u32?"),
    Form("mbarrier", "arrive/arrive_drop", ["b64"], "T [] u32?"),
    Form("mbarrier", "expect_tx/complete_tx", ["b64"], "[] u32"),
    Form("cp", "bulk prefetch", [], "[] any b64?"),
    Form("cp", "bulk tensor bulk_group", [], "[] any [] b64?"),
    Form("cp", "bulk tensor", [], "[] [] any [] any? any?"),
    Form("cp", "bulk bulk_group reduce", [f"{BITS} {INTEGERS} {FLOATS}"], "[] [] u32 b64?"),
    Form("cp", "bulk bulk_group !reduce", [], "[] [] u32 b64?"),
    Form("cp", "bulk mbarrier::complete_tx::bytes", [], "[] [] u32 [] any? any?"),
    Form("tensormap", "replace", ["b1024", "b32 b64"], "[] any any?"),
    Form("tensormap", "cp_fenceproxy", [], "[] [] imm"),
    Form("cp", "mbarrier", ["b64"], "[]"),
    Form("cp", "commit_group/wait_all !mbarrier", [], ""),
    Form("cp", "wait_group !mbarrier", [], "imm"),
    Form("cp", "L2::cache_hint !mbarrier", [], "[] [] imm any any?"),
    Form("cp", "!mbarrier", [], "[] [] imm any?"),
    # Warps.
    Form("activemask", "", ["b32"], "T"),
    Form("shfl", "sync up/down/bfly/idx", ["b32"], "T|pred T T T T"),
    Form("vote", "sync ballot", ["b32"], "T pred b32"),
    Form("vote", "sync all/any/uni !ballot", ["pred"], "T pred b32"),
    Form("match", "sync any", ["b32 b64"], "b32 T b32"),
    Form("match", "sync all", ["b32 b64"], "b32|pred T b32"),
    Form("redux", "sync add/min/max/and/or/xor", [f"b32 {WORDS}"], "T T b32"),
    Form("elect", "sync", [], "b32|pred b32"),
    Form("stmatrix", "x1/x2/x4", ["b16"], "[] any"),
    Form("wgmma", "fence/commit_group", [], ""),
    Form("wgmma", "wait_group", [], "imm"),
    Form(
        "wgmma",
        "mma_async",
        ["f16 f32 s32", *["f16 bf16 tf32 e4m3 e5m2 s8 u8"] * 2],
        "any any b64 any any? any? any? any?",
    ),
    Form("ldmatrix", "x1/x2/x4", ["b16"], "any []"),
    Form("movmatrix", "", ["b16"], "b32 b32"),
    Form("wmma", "load", [f"{ANY} tf32 s4 u4 b1"], "any [] u32?"),
    Form("wmma", "store", ["f16 f32 f64 s32"], "[] any u32?"),
    Form("wmma", "mma", ["f16 f32"] * 2, "any any any any"),
    Form(
        "wmma mma",
        "!load/store",
        ["f16 f32 f64 s32", *["f16 bf16 tf32 f64 e4m3 e5m2 s8 u8 s4 u4 b1"] * 2, "f16 f32 f64 s32"],
        "any any any any",
    ),
    # Control.
    Form("bra", "", [], "any"),
    Form("brx", "", [], "u32 any"),
    Form("call", "", [], "any any? any? any?"),
]

NAME = re.compile(r"!?[A-Za-z_$%][\w$.@#]*(\+-?\w+)?")


@cache
def _form_of(opcode: str) -> Form | None:
    instruction = Instruction(opcode, [])
    for form in FORMS:
        if instruction.name not in form.names.split() or len(form.types) != len(instruction.types):
            continue
        types = zip(instruction.types, form.types, strict=True)
        selected = (
            bool(instruction.which(*choice.lstrip("!").split("/"))) != choice.startswith("!")
            for choice in form.modifiers.split()
        )
        if all(kind in allowed.split() for kind, allowed in types) and all(selected):
            return form
    return None


def has_form(instruction: Instruction) -> bool:
    """False for what is no PTX, and for PTX that the emulator lacks."""
    return _form_of(instruction.opcode) is not None


def check_operands(instruction: Instruction, registers: dict[str, str]) -> None:
    """Raise CompileError unless they fit its form. `registers` has the type of each."""
    form = _form_of(instruction.opcode)
    assert form is not None
    wanted, given = form.operands.split(), instruction.operands
    least = sum(not one.endswith("?") for one in wanted)
    if not least <= len(given) <= len(wanted):
        count = least if len(given) < least else len(wanted)
        raise malformed(instruction, f"takes {count} operands, and has {len(given)}")
    if instruction.guard and registers.get(instruction.guard.lstrip("!")) != "pred":
        raise malformed(instruction, "has a guard that is no predicate")
    for position, (pattern, operand) in enumerate(zip(wanted, given, strict=False)):
        is_result = position == 0 and has_result(instruction)
        if not _fits(instruction, pattern.rstrip("?"), operand, is_result, registers):
            raise malformed(instruction, f"cannot take what it has as operand {position + 1}")


def _fits(
    instruction: Instruction, pattern: str, operand: Any, is_result: bool, registers: dict[str, str]
) -> bool:
    if isinstance(operand, Address):
        return pattern == "[]" and fits(operand.base, "u32", registers, wider=True)
    names = listed(operand)
    if pattern == "[]" or not names and instruction.name != "call":
        return False
    if pattern == "any":
        return all(is_number(name) or NAME.fullmatch(name) for name in names)
    if pattern == "imm":
        return isinstance(operand, str) and is_number(operand) and integer(operand) >= 0
    if pattern.startswith("{"):
        kinds = [pattern.strip("{}")] * int(instruction.which("v2", "v4", "v8")[1:] or 1)
    else:
        kinds = pattern.split("|")[: len(names)]
    return len(names) == len(kinds) and all(
        fits(name, _type(instruction, kind), registers, is_result, kind.endswith("+"))
        for name, kind in zip(names, kinds, strict=True)
    )


def _type(instruction: Instruction, pattern: str) -> str:
    pattern = pattern.rstrip("+")
    if pattern == "W":
        return f"b{16 * DTYPES[instruction.types[0]].itemsize}"
    return instruction.types["TUV".index(pattern)] if pattern in ("T", "U", "V") else pattern


def fits(
    name: str, kind: str, registers: dict[str, str], is_result: bool = False, wider: bool = False
) -> bool:
    """Whether one register, number or symbol can stand for a value of type `kind`."""
    if name.startswith("!"):
        return kind == "pred" and not is_result and registers.get(name[1:]) == "pred"
    if name not in registers:
        if is_result:
            return name == "_"
        return is_number(name) or kind != "pred" and bool(NAME.fullmatch(name))
    if "pred" in (kind, registers[name]):
        return kind == registers[name]
    size, needed = DTYPES[registers[name]].itemsize, DTYPES[kind].itemsize
    return size == needed or wider and size > needed
