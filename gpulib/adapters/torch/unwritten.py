"""What PyTorch's operations do to the knowledge of which bytes have been written.

An operation writes its outputs, and uses its inputs. One that only moves elements uses none of
them. It is run once more, on flags that stand for the elements, to learn where the gaps go.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpulib.adapters.memory import warn_if_unwritten
from gpulib.adapters.torch.schemas import Operands, Operator, tensors_in
from gpulib.adapters.torch.storage import Twins, buffer_of, is_dense, layout_in
from gpulib.runtime.unwritten import TO_THE_HOST

_MOVES = re.compile(
    r"cat|index|index_select|gather|take|masked_select|flip|roll|tri[lu]|where|_index_put_impl"
    r"|index_copy|index_fill|masked_fill|masked_scatter|scatter|put|(reflection|replication)_pad\dd"
)
_MOVED = ("self", "tensors", "other", "src", "source", "values", "value")  # not indices or masks


def note_use(tensor: Tensor, use: str = TO_THE_HOST) -> None:
    if _has_gaps(tensor):
        buffer, dtype = buffer_of(tensor), str(tensor.dtype).removeprefix("torch.")
        # Along an expanded axis, one element stands for all.
        once = [slice(None if stride else 1) for stride in tensor.stride()]
        warn_if_unwritten(layout_in(buffer, tensor)[*once, ...], dtype, buffer, tensor, use)


def note_write(tensor: Tensor) -> None:
    if _has_gaps(tensor):
        buffer = buffer_of(tensor)
        # In the order of memory, in which a transposed tensor is seen to fill its whole buffer.
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        buffer.mark_written(layout_in(buffer, tensor).transpose(order))


def note_copy(target: Tensor, source: Tensor) -> None:
    if not target.is_cuda:
        note_use(source)
    elif not _has_gaps(source):
        note_write(target)
    elif target.numel():
        to, of = buffer_of(target), buffer_of(source)
        to.carry(layout_in(to, target), of, layout_in(of, source))


def _has_gaps(tensor: Tensor) -> bool:
    """Whether its allocation may have unwritten bytes."""
    if not (tensor.is_cuda and is_dense(tensor) and tensor.numel()):
        return False
    return not buffer_of(tensor).all_written


def before(op: Operator, operands: Operands) -> Callable[[Any], None]:
    """Call this before an operation, and what it returns with the results."""
    with_gaps = [(name, x) for name, x in tensors_in(operands, op.tensors) if _has_gaps(x)]
    if not with_gaps:
        return lambda results: None
    is_move = _MOVES.fullmatch(op.family) and not any(map(operands.get, ("accumulate", "reduce")))
    for name, tensor in with_gaps:
        if is_read(op, name, operands) and not (is_move and name in _MOVED):
            is_item = op.name == "_local_scalar_dense"
            note_use(tensor, TO_THE_HOST if is_item else f"was read by `{op.name}`")

    def mark_outputs(results: Any) -> None:
        for _, tensor in tensors_in(operands, op.written):
            note_write(tensor)

    if not is_move:
        return mark_outputs
    flags = {name: _gaps(operands[name]) for name in _MOVED if name in operands}

    def move_gaps(result: Tensor) -> None:
        if is_dense(result) and result.numel():
            twins, buffer = Twins(), buffer_of(result)
            others = {name: twins.on_host(value) for name, value in operands.items()}
            outs = {name: torch.empty(0, dtype=torch.uint8) for name in op.outs}
            gaps = op.overload(**others | flags | outs)
            buffer.mark_written(layout_in(buffer, result), gaps.numpy() == 0)

    return move_gaps


def is_read(op: Operator, name: str, operands: Operands) -> bool:
    if name != "self":
        return name not in op.written
    only_fills = op.name in ("fill_", "zero_") or (op.is_random and name in op.written)
    return not only_fills and not ("beta" in operands and operands["beta"] == 0)


def _gaps(operand: Any) -> Any:
    """A 1 for each element that nothing wrote."""
    if isinstance(operand, list):
        return [_gaps(item) for item in operand]
    if not isinstance(operand, Tensor):
        return 0
    if not _has_gaps(operand):
        return torch.zeros(operand.shape, dtype=torch.uint8)
    buffer = buffer_of(operand)
    return torch.tensor(~buffer.written_elements(layout_in(buffer, operand))).byte()
