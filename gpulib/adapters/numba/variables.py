"""Makes a Numba debug build keep each number in a place that its description can be trusted for.

Numba describes a number by the register that holds it, and NVVM goes on to use that register for
other things: inside `math.log(a)`, `a` would seem to change. So each assignment also stores its
value in a slot of local memory, and that slot is described in place of the register.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from llvmlite import ir as llvm
from numba.cuda import debuginfo, lowering, types
from numba.cuda.core import ir

NUMBERS = (types.Boolean, types.Integer, types.Float)


def _source_name(name: str) -> str:
    """Numba calls the later assignments of `total` "total.1", "total.2" and so on."""
    return name.partition(".")[0]


def _number_types(lower: Any) -> dict[str, Any]:
    """The variables that only hold numbers. After `s = 0` and `s += 0.5`, `s` is a float."""
    held = defaultdict(list)
    for name, kind in lower.fndesc.typemap.items():
        if _source_name(name).isidentifier() and not name.startswith("arg."):
            held[_source_name(name)].append(types.unliteral(kind))
    return {
        name: lower.context.typing_context.unify_types(*kinds)
        for name, kinds in held.items()
        if all(isinstance(kind, NUMBERS) for kind in kinds)
    }


def _is_numbas_own(instruction: Any) -> bool:
    """Where branches join, Numba copies a variable to its next version, or makes up a value."""
    if not isinstance(instruction, ir.assign_types):
        return False
    value = instruction.value
    if isinstance(value, ir.var_types):
        return _source_name(value.name) == _source_name(instruction.target.name)
    return getattr(value, "op", None) in ("null", "undef")


def _mend_lines(block: Any) -> None:
    """Such a copy has the line of the join, which would show as a step ahead of its time."""
    place = next(each.loc for each in block.body if not _is_numbas_own(each))
    for instruction in block.body:
        if _is_numbas_own(instruction):
            instruction.loc = place
        place = instruction.loc


class NumberSlots:
    """Those of the function that `lower` is compiling."""

    def __init__(self, lower: Any) -> None:
        self.lower, self.types = lower, _number_types(lower)
        self.slots: dict[str, Any] = {}

    def store(self, assignment: Any) -> None:
        lower, target = self.lower, assignment.target.name
        name = _source_name(target)
        if name not in self.types or _is_numbas_own(assignment):
            return
        kind = self.types[name]
        value = lower.context.cast(lower.builder, lower.loadvar(target), lower.typeof(target), kind)
        if name not in self.slots:
            self.slots[name] = self.declare(name, kind)
        lower.context.pack_value(lower.builder, kind, value, self.slots[name])

    def declare(self, name: str, kind: Any) -> Any:
        lower, builder = self.lower, self.lower.builder
        stored_as = lower.context.get_data_type(kind)
        # Numba's own way to allocate would fill it with zeros, which would show as its value.
        with builder.goto_entry_block(), debuginfo.suspend_emission(builder):
            slot = builder.alloca(stored_as)
        # NVVM would move the slot into a register, unless its address is seen to escape.
        builder.asm(llvm.FunctionType(llvm.VoidType(), [slot.type]), "", "l", [slot], True)
        line = lower.loc.line
        position = None
        if name in lower.fndesc.args:
            line = lower.defn_loc.line
            if not isinstance(kind, types.Boolean):  # NVVM may crash on such a parameter
                position = lower.fndesc.args.index(name) + 1
        size, model = (
            lower.context.get_abi_sizeof(stored_as),
            lower.context.data_model_manager[kind],
        )
        debuginfo.DIBuilder.mark_variable(
            lower.debuginfo, builder, slot, name, stored_as, size, line, model, position
        )
        return slot


@contextmanager
def numbers_in_memory() -> Iterator[None]:
    pre_lower, lower_inst = lowering.CUDALower.pre_lower, lowering.CUDALower.lower_inst
    slots: dict[Any, NumberSlots] = {}

    def begin(lower: Any) -> None:
        pre_lower(lower)
        if not isinstance(lower.debuginfo, debuginfo.CUDADIBuilder):
            return
        for block in lower.blocks.values():
            _mend_lines(block)
        slots[lower] = NumberSlots(lower)
        describe = lower.debuginfo.mark_variable

        def describe_others(builder: Any, slot: Any, name: str, *args: Any, **kwargs: Any) -> None:
            if name not in slots[lower].types:
                describe(builder, slot, name, *args, **kwargs)

        lower.debuginfo.mark_variable = describe_others
        lower.debuginfo.update_variable = lambda *args, **kwargs: None

    def lower_and_store(lower: Any, instruction: Any) -> None:
        lower_inst(lower, instruction)
        if lower in slots and isinstance(instruction, ir.assign_types):
            slots[lower].store(instruction)

    with patch.multiple(lowering.CUDALower, pre_lower=begin, lower_inst=lower_and_store):
        yield
