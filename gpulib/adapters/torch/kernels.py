"""Kernels for the operators whose CPU version is missing, or will not do on twins.

Their parameters have the names that PyTorch's schemas give them.
"""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from math import prod
from operator import ge
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_map_only

from gpulib.adapters.memory import emulator
from gpulib.adapters.torch import exactness, unwritten, uses
from gpulib.adapters.torch.storage import HOST_KERNEL, Twins, new_storage, resize_storage

aten = torch.ops.aten


def host_generator(generator: torch.Generator | None) -> torch.Generator:
    """A CPU generator for one operation, which follows from the device generator's state."""
    generator = generator or torch.cuda.default_generators[0]
    if generator.device.type != "cuda":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    offset = generator.get_offset()
    generator.set_offset(offset + 4)  # CUDA's offsets are multiples of 4
    return torch.Generator().manual_seed(hash((generator.initial_seed(), offset)))


def _copy(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    with torch._C.DisableTorchFunction():
        twins = Twins()
        source = twins.on_host(src)
        if not isinstance(src, Tensor):
            src = source = torch.tensor(src, dtype=torch.float64 if type(src) is float else None)
        with uses.copying(self, src, non_blocking):
            if not self.is_cuda:
                emulator().raise_fault()
            elif src.is_cuda and src.is_floating_point() and self.dtype in _INTEGERS:
                source = exactness.to_integers(source, self.dtype)
            aten.copy_.default.redispatch(HOST_KERNEL, twins.on_host(self), source)
        unwritten.note_copy(self, src)
    return self


_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _make_room(storage: UntypedStorage, elements: int, tensor: Tensor) -> None:
    """Grow a storage beforehand. The CPU's kernel would copy it through the device's addresses."""
    if (nbytes := elements * tensor.element_size()) > storage.nbytes():
        resize_storage(storage, nbytes)


def _resize(self: Tensor, size: list[int], **options: Any) -> Tensor:
    with torch._C.DisableTorchFunction():
        if prod(size) > 0 and size != list(self.shape):
            _make_room(self.untyped_storage(), self.storage_offset() + prod(size), self)
        return aten.resize_.default.redispatch(HOST_KERNEL, self, size, **options)


def _set(self: Tensor, source: Any, offset: int, size: list[int], stride: Any = ()) -> Tensor:
    with torch._C.DisableTorchFunction():
        span = 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=False))
        if prod(size) > 0 and source.device == self.device:
            _make_room(source, offset + (span if stride else prod(size)), self)
        overload = aten.set_.source_Storage_storage_offset
        stride = stride or torch._prims_common.make_contiguous_strides_for(size)
        return overload.redispatch(HOST_KERNEL, self, source, offset, size, stride)


def _product(name: str, /, out_dtype: torch.dtype, out: Any = None, **operands: Any) -> Tensor:
    """Only a GPU multiplies 16-bit floats into float32."""
    dtype = list(filter(torch.is_tensor, operands.values()))[-1].dtype
    if out_dtype != dtype and not (dtype in exactness.HALVES and out_dtype is torch.float32):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    wide = torch.promote_types(dtype, torch.float32)
    operands = {key: x.to(wide) if torch.is_tensor(x) else x for key, x in operands.items()}
    result = getattr(aten, name).default(**operands).to(out_dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


def _fft(overload: Any, /, self: Tensor, dim: list[int], **options: Any) -> Tensor:
    """cuFFT takes float16, for lengths that are powers of two."""
    wider = {torch.float16: torch.float32, torch.complex32: torch.complex64}
    if self.dtype not in wider:
        return overload(self, dim, **options)
    lengths = [self.size(axis) for axis in dim]
    lengths[-1] = options.get("last_dim_size", lengths[-1])
    if any(length & (length - 1) for length in lengths):
        raise RuntimeError(f"in half precision, cuFFT takes only powers of two. It got {lengths}.")
    result = overload(self.to(wider[self.dtype]), dim, **options)
    return result.to(torch.complex32 if result.is_complex() else torch.float16)


def _histc(self: Tensor, **options: Any) -> Tensor:
    """Only a GPU takes integers."""
    if self.is_floating_point():
        return torch.histc(self, **options)
    return torch.histc(self.double(), **options).to(self.dtype)


def _sort(self: Tensor, stable: bool | None, **options: Any) -> tuple[Tensor, Tensor]:
    """CUDA's radix sort keeps ties in their order, whether or not that was asked for."""
    return aten.sort.stable(self, stable=True, **options)


def _least_squares(driver: str | None = None, **operands: Any) -> tuple[Tensor, ...]:
    if driver not in (None, "gels"):
        raise RuntimeError("torch.linalg.lstsq: on CUDA, the only `driver` is `gels`")
    return aten.linalg_lstsq.out(**operands, driver="gels")


def _contiguous(overload: Any, /, **operands: Any) -> Tensor:
    """The CPU's kernel would keep the channels last."""
    return overload(**operands).contiguous()


def _like_input(overload: Any, /, **operands: Any) -> tuple[Tensor, ...]:
    """CUDA's kernel keeps its input's layout."""
    output, *others = overload(**operands)
    like = torch.empty_like(next(iter(operands.values())))
    return output if like.stride() == output.stride() else like.copy_(output), *others


def _convolution(overload: Any, /, **operands: Any) -> Any:
    """Only cuDNN keeps the channels last. It takes neither float64 nor a wide output padding."""
    results, given = overload(**operands), (operands["input"], operands["weight"])
    if given[0].dim() < 4:
        return results
    layouts = set(map(torch._prims_common.suggest_memory_format, given))
    is_padded = any(map(ge, operands["output_padding"], cycle(operands["stride"])))
    if given[0].dtype is torch.float64 or is_padded or not torch.backends.cudnn.enabled:
        layouts.clear()
    layout = next(iter(layouts - {torch.contiguous_format}), torch.contiguous_format)
    return tree_map_only(
        Tensor, lambda x: x.contiguous(memory_format=layout) if x.dim() > 1 else x, results
    )


def _lstm_cell(inputs: Tensor, hidden: Tensor, cell: Tensor, *biases: Any) -> tuple[Tensor, ...]:
    gates = sum((bias for bias in biases if bias is not None), inputs + hidden)
    enter, forget, candidate, leave = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, ...]:
    if input_bias is not None:
        inputs, hidden = inputs + input_bias, hidden + hidden_bias
    reset, update, _ = (inputs + hidden).sigmoid().chunk(3, 1)
    candidate = (inputs.chunk(3, 1)[2] + reset * hidden.chunk(3, 1)[2]).tanh()
    return candidate + update * (state - candidate), inputs


_PADS = [f"{kind}_pad{axes}d" for kind in ("reflection", "replication") for axes in (2, 3)]
_CONTIGUOUS = (*_PADS, *(f"{pad}_backward" for pad in _PADS), "channel_shuffle", "max_unpool2d")
_LIKE_INPUT = ("log_sigmoid_forward", "native_batch_norm")

# These get twins, and their results become the device's.
ON_TWINS: dict[str, Callable[..., Any]] = {
    # Left to itself, PyTorch would pick among convolutions that only a GPU has.
    "convolution": partial(_convolution, aten.convolution.default),
    "convolution_backward": partial(_convolution, aten.convolution_backward.default),
    "histc": _histc,
    "sort.stable": _sort,
    "linalg_lstsq.out": _least_squares,
    **{name: partial(_contiguous, getattr(aten, name)) for name in _CONTIGUOUS},
    **{name: partial(_like_input, getattr(aten, name)) for name in _LIKE_INPUT},
    "_softmax": exactness.softmax,
    "_log_softmax": partial(exactness.softmax, log=True),
    "_softmax_backward_data": exactness.softmax_backward,
    "_log_softmax_backward_data": partial(exactness.softmax_backward, log=True),
    **{
        f"{name}.{overload}": partial(_product, name)
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
    **{name: partial(_fft, getattr(aten, name)) for name in ("_fft_r2c", "_fft_c2r", "_fft_c2c")},
}

# These get the device's tensors.
ON_DEVICE: dict[str, Callable[..., Any]] = {
    "copy_": _copy,
    "resize_": _resize,
    "set_.source_Storage_storage_offset": _set,
    "set_": lambda self: _set(self, new_storage(0), 0, [0]),
    "_efficientzerotensor": aten.zeros.default,
    "_lazy_clone": torch.clone,
    "record_stream": uses.record_stream,
    **dict.fromkeys(("_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor"), lambda *_: False),
    **dict.fromkeys(("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor"), lambda *_: False),
}

# So do these, and autograd records the operations that they are made of.
DIFFERENTIABLE: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
}
