"""What one of PyTorch's operations reads and writes, and whether it waits, for `ordering`."""

import re
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gpulib.adapters.ordering import Use, order, uses_at
from gpulib.adapters.torch.allocator import current_stream
from gpulib.adapters.torch.schemas import Operands, Operator, tensors_in
from gpulib.adapters.torch.storage import buffer_of, is_dense, layout_in
from gpulib.adapters.torch.unwritten import is_read

# These may reach only some elements of an operand, or only its shape.
_PARTIAL = re.compile(
    r"index|gather|scatter|masked|embedding|take|^put|tri[lu]|trace|nll_loss|backward|pool|_pad"
    r"|linalg|cholesky|triangular|searchsorted|bucketize|grid_sampler|upsample|^where"
)
# These fetch a size or a status from the device, although no tag of theirs says so.
_FETCHING = re.compile(
    r"linalg|cholesky|lu_|histc|multinomial|unique|ctc_loss|embedding\w*backward|_embedding_bag"
    r"|embedding_renorm|masked_scatter|^mode|isin|segment_reduce"
)
# These bring values to the host, so a kernel's fault surfaces in them.
WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2"}
_INDEXING = ("index", "_index_put_impl")  # these wait only to count a mask


def note_operation(op: Operator, operands: Operands, results: Any) -> None:
    is_partial, waits = _nature(op)
    uses = []
    given = list(tensors_in(operands, op.tensors))
    for name, tensor in given:
        writes = name in op.written
        if writes or is_read(op, name, operands):
            uses += _use(tensor, writes, is_partial and name not in op.outs)
        waits |= not is_dense(tensor)
        if op.family in _INDEXING and name == "indices":
            waits |= tensor.dtype in (torch.bool, torch.uint8) or not tensor.is_cuda
    if not op.written:
        for result in results if isinstance(results, list | tuple) else [results]:
            uses += _use(result, writes=True) if isinstance(result, Tensor) else []
    stream = current_stream()
    order.step("item" if op.name == "_local_scalar_dense" else op.name, stream, uses)
    if waits:
        order.host_waits_for_stream(stream)


def note_copy(target: Tensor, source: Tensor, non_blocking: bool) -> None:
    if not (order.is_following or non_blocking):
        return
    uses = _use(source, writes=False) + _use(target, writes=True)
    waits, owner = False, None
    if target.is_cuda != source.is_cuda:
        host = source if target.is_cuda else target
        pinned = []
        # Otherwise PyTorch goes through a tensor of its own on the host.
        if host.is_contiguous() and (target.dtype, target.shape) == (source.dtype, source.shape):
            pinned = uses_at(host.data_ptr(), host.nbytes, writes=host is target)
        uses += pinned
        waits = not non_blocking or (host is target and not pinned)
        owner = host.untyped_storage()
    order.copy("copy_", current_stream(), uses, waits, owner)


def record_stream(tensor: Tensor, stream: Any = None) -> None:
    if is_dense(tensor):
        order.exempt(buffer_of(tensor))


@cache
def _nature(op: Operator) -> tuple[bool, bool]:
    """Whether its uses may be partial, and whether it always waits for its stream."""
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    is_tagged = not tags.isdisjoint(op.overload.tags) and op.family not in _INDEXING
    is_foreign = not op.schema.name.startswith("aten::")
    waits = is_tagged or op.name in WAITING or is_foreign or bool(_FETCHING.search(op.name))
    return is_foreign or bool(_PARTIAL.search(op.name)), waits


def _use(tensor: Tensor, writes: bool, is_partial: bool = False) -> list[Use]:
    if not (tensor.is_cuda and is_dense(tensor) and tensor.numel()):
        return []
    buffer = buffer_of(tensor)
    return [Use(buffer, layout_in(buffer, tensor), writes, is_partial)]
