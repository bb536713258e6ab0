"""The table of instructions, and the words for one that is not in it."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from gpulib.emulator.ptx.forms import check_operands, has_form
from gpulib.emulator.ptx.parse import Instruction
from gpulib.faults import EmulatorRefusal, Line

Rule = Callable[[Any, Instruction], None]  # it takes the `Code` to add to


class KnownRule(NamedTuple):
    emit: Rule
    modifiers: re.Pattern[str]


RULES: dict[str, KnownRule] = {}

# Names, modifiers and types, and special registers, that came after compute capability 8.0.
HOPPER = frozenset(
    [
        "wgmma",
        "cluster",
        "shared::cluster",
        "bulk",
        "tensormap",
        "setmaxnreg",
        "elect",
        "stmatrix",
        "mapa",
        "getctarank",
        "griddepcontrol",
        "multimem",
        "proxy",
        "expect_tx",
        "complete_tx",
        "try_wait",
        "s16x2",
        "u16x2",
        "%clusterid",
        "%nclusterid",
        "%cluster_ctaid",
        "%cluster_nctaid",
        "%cluster_ctarank",
        "%cluster_nctarank",
        "%is_explicit_cluster",
    ]
)
LATER = frozenset(
    ["e4m3", "e5m2", "e4m3x2", "e5m2x2", "e2m1", "e2m1x2", "e2m3x2", "e3m2x2", "tcgen05", "xorsign"]
)


class Unsupported(Exception):
    """A rule does not cover this form of its instruction."""


def refusal(what: str, line: Line | None, parts: Collection[str] = ()) -> EmulatorRefusal:
    """`parts` are the words of the instruction or the register, which may tell why."""
    if not HOPPER.isdisjoint(parts):
        reason = "is Hopper-only, and the emulator models compute capability 8.0"
    elif not LATER.isdisjoint(parts):
        reason = "needs a later GPU than the emulator's compute capability 8.0"
    else:
        reason = "is not one that the emulator has"
    place = f" ({line})" if line else ""
    return EmulatorRefusal(f"{what}{place} {reason}. Run this kernel on a GPU.")


def refuse(instruction: Instruction) -> EmulatorRefusal:
    parts = set(instruction.opcode.split("."))
    if (
        instruction.name in ("atom", "red")
        and parts & {"bf16", "bf16x2"}
        or (instruction.name in ("st", "red") and "async" in parts)
    ):
        parts = set(HOPPER)
    return refusal(f"the instruction `{instruction.opcode}`", instruction.line, parts)


def rule(names: str, modifiers: str = "") -> Callable[[Rule], Rule]:
    """Register what adds some instructions to the code, with a pattern for each known modifier."""

    def register(emit: Rule) -> Rule:
        known = re.compile("|".join(modifiers.split()))
        RULES.update(dict.fromkeys(names.split(), KnownRule(emit, known)))
        return emit

    return register


def check_known(instruction: Instruction, registers: dict[str, str]) -> None:
    """Refuse what the emulator lacks, and operands that no GPU would take either."""
    known = RULES[instruction.name].modifiers if instruction.name in RULES else None
    if not (known and all(map(known.fullmatch, instruction.modifiers)) and has_form(instruction)):
        raise refuse(instruction)
    check_operands(instruction, registers)
