"""What one of PyTorch's operations reads and writes, and whether it waits, for `ordering`."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from gpulib.adapters.ordering import Use, order, uses_at
from gpulib.adapters.ordering.uses import GpuUse, Layout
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
    uses = [use for each in _tensors_used(op, operands, results) for use in _use(*each)]
    stream = current_stream()
    order.step("item" if op.name == "_local_scalar_dense" else op.name, stream, uses)
    if _waits(op, operands):
        order.host_waits_for_stream(stream)


def follow_operations(before: Callable[[str], Callable[[list[GpuUse]], None]]) -> None:
    """On a GPU. `before` gets each operation's name, and what it returns gets the uses."""

    class Mode(TorchDispatchMode):
        supports_higher_order_operators = True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # which would import it, and take seconds

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # or else `torch.compile` would compile nothing

        def __torch_dispatch__(
            self, overload: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            if overload.namespace != "aten" or types:  # it may launch the user's kernels
                return overload(*args, **kwargs)
            op = _operator(overload.name())
            afterwards, uses = before(op.name), []
            try:
                results = overload(*args, **kwargs)
                operands = dict(zip(op.parameters, args, strict=False)) | kwargs
                uses = [_gpu_use(*each) for each in _tensors_used(op, operands, results)]
                return results
            finally:
                afterwards(uses)

    Mode().__enter__()


@cache
def _operator(name: str) -> Operator:
    return Operator(name, checks_all_devices=False)


def _tensors_used(
    op: Operator, operands: Operands, results: Any
) -> Iterator[tuple[Tensor, bool, bool]]:
    """Each with whether it is written, and whether perhaps only in part."""
    is_partial, reads, _ = _nature(op)
    for name, tensor in tensors_in(operands, op.tensors):
        writes = name in op.written
        if (writes or (reads and is_read(op, name, operands))) and _has_place(tensor):
            yield tensor, writes, is_partial and name not in op.outs
    if not op.written:
        for result in results if isinstance(results, list | tuple) else [results]:
            if isinstance(result, Tensor) and _has_place(result):
                yield result, True, False


def _waits(op: Operator, operands: Operands) -> bool:
    if _nature(op)[2]:
        return True
    for name, tensor in tensors_in(operands, op.tensors):
        is_index = op.family in _INDEXING and name == "indices"
        if is_index and (tensor.dtype in (torch.bool, torch.uint8) or not tensor.is_cuda):
            return True
        if not is_dense(tensor):
            return True
    return False


def copying(target: Tensor, source: Tensor, non_blocking: bool) -> AbstractContextManager[None]:
    if not (order.is_following or non_blocking):
        return nullcontext()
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
    return order.copying("copy_", current_stream(), uses, waits, owner)


def record_stream(tensor: Tensor, stream: Any = None) -> None:
    if is_dense(tensor):
        order.exempt(buffer_of(tensor))


@cache
def _nature(op: Operator) -> tuple[bool, bool, bool]:
    """Whether its uses may be partial, whether it reads, and whether it always waits."""
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    is_tagged = not tags.isdisjoint(op.overload.tags) and op.family not in _INDEXING
    is_foreign = not op.schema.name.startswith("aten::")
    waits = is_tagged or op.name in WAITING or is_foreign or bool(_FETCHING.search(op.name))
    reads = not (op.name.endswith("_like") or op.name.startswith("new_"))
    return is_foreign or bool(_PARTIAL.search(op.name)), reads, waits


def _has_place(tensor: Tensor) -> bool:
    return tensor.is_cuda and is_dense(tensor) and tensor.numel() > 0


def _use(tensor: Tensor, writes: bool, is_partial: bool = False) -> list[Use]:
    if not _has_place(tensor):
        return []
    buffer = buffer_of(tensor)
    return [Use(buffer, layout_in(buffer, tensor), writes, is_partial)]


def _gpu_use(tensor: Tensor, writes: bool, is_partial: bool) -> GpuUse:
    """Only the driver knows its allocation."""
    size = tensor.element_size()
    strides = tuple(stride * size for stride in tensor.stride())
    return GpuUse(
        0, Layout(tensor.data_ptr(), tuple(tensor.shape), strides, size), writes, is_partial
    )
