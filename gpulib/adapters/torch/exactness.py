"""Results that are at least as exact as CUDA's, since tests take them for references.

CUDA's kernels compute 16-bit floats in float32, and add long rows as a tree. Many of the CPU's add
one value after another, in the operands' own type. Those run here on wider copies.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gpulib.adapters.torch.schemas import Operands, Operator, tensors_in

HALVES = (torch.float16, torch.bfloat16)

# Computed in float32 if their operands have 16 bits.
_HALF_SUMS = re.compile(
    r"(mm|bmm|addmm|addbmm|baddbmm|addmv|dot|vdot|_addmm_activation|convolution|sum|nansum|mean"
    r"|prod|var|std|(var|std)_mean|norm|linalg_vector_norm|renorm|trace|\w*_(layer|group|batch)_norm"
    r"\w*|_weight_norm_interface|embedding_dense|\w*avg_pool\dd|_?upsample_\w+|grid_sampler_\dd"
    r"|\w+_loss\w*|binary_cross_entropy|col2im|unfold|\w+_pad\dd_backward|rrelu_with_noise|logit"
    r"|_index_put_impl)(_backward)?"
)
# Computed in float64 if their operands have 32.
_FLOAT_SUMS = re.compile(r"norm|linalg_vector_norm|native_layer_norm(_backward)?")
# CUDA keeps a plain number in float32, where the CPU rounds it to the tensor's type.
_WITH_NUMBER = {"add", "sub", "rsub", "clamp", "clamp_min", "clamp_max"}
# A normalisation's statistics are float32 beside 16-bit operands.
_STATISTICS = {"mean", "rstd", "save_mean", "save_invstd", "running_mean", "running_var"}
_GIVES_STATISTICS = re.compile(r"\w*_(layer|batch)_norm(_legit|_with_update)?")


@cache
def _wider_types(family: str) -> dict[torch.dtype, torch.dtype]:
    wider: dict[torch.dtype, torch.dtype] = {}
    if _HALF_SUMS.fullmatch(family) or family in _WITH_NUMBER:
        wider |= dict.fromkeys(HALVES, torch.float32)
    if _FLOAT_SUMS.fullmatch(family):
        wider[torch.float32] = torch.float64
    return wider


def run(op: Operator, function: Callable[..., Any], operands: Operands) -> Any:
    """Call `function` with the operands, or with wider copies and then round its results once."""
    narrow = _type_to_widen(op, operands)
    if narrow is None:
        return function(**operands)
    wide = _wider_types(op.family)[narrow]
    tensors = dict(tensors_in(operands, op.tensors))
    copies = {name: each.to(wide) for name, each in tensors.items() if each.dtype == narrow}
    if operands.get("dtype"):
        copies["dtype"] = wide
    results = function(**operands | copies)
    for name in copies.keys() & {*op.written, "running_mean", "running_var"}:
        if tensors[name].shape != copies[name].shape:
            tensors[name].resize_(copies[name].shape)
        tensors[name].copy_(copies[name])
    if op.outs or op.name != op.family:  # the results are operands
        return results
    if not isinstance(results, tuple):
        return results.to(narrow)
    if _GIVES_STATISTICS.fullmatch(op.family):
        return results[0].to(narrow), *(_in_float32(each) for each in results[1:])
    return tuple(each.to(narrow) if _has_type(each, wide) else each for each in results)


def _in_float32(statistic: Tensor) -> Tensor:
    return statistic.float() if statistic.dtype == torch.float64 else statistic


def _has_type(value: Any, dtype: torch.dtype) -> bool:
    return isinstance(value, Tensor) and value.dtype == dtype


def _type_to_widen(op: Operator, operands: Operands) -> torch.dtype | None:
    """Operands of several float types are left to the CPU's kernel, which may refuse them."""
    if not (wider := _wider_types(op.family)) or "out_dtype" in operands:
        return None
    tensors = [each for name, each in tensors_in(operands, op.tensors) if name not in _STATISTICS]
    if op.family in _WITH_NUMBER and not any(type(x) in (int, float) for x in operands.values()):
        return None
    if op.family == "_index_put_impl" and not operands.get("accumulate"):
        return None
    types = {each.dtype for each in tensors if each.is_floating_point() or each.is_complex()}
    if operands.get("dtype"):
        types.add(operands["dtype"])
    if len(types) != 1 or not any(each.dtype in wider for each in tensors):
        return None
    return types.pop()


def follow_scaling(op: Operator, operands: Operands, on_host: Operands) -> Any:
    """Make `mul` and `div` round as CUDA's do, since a quantising kernel is held to the bit.

    This may change `on_host`, and gives the operator to run on it.
    """
    if op.family not in ("mul", "div") or "rounding_mode" in operands:
        return op.overload
    tensor, other = operands["self"], operands["other"]
    if not (isinstance(tensor, Tensor) and tensor.is_floating_point()) or _is_complex(other):
        return op.overload
    if isinstance(other, Tensor) and other.is_cuda:
        if tensor.dim() > other.dim() == 0:  # the CPU would keep it wide, as a plain number
            on_host["other"] = on_host["other"].to(tensor.dtype)
    elif op.family == "div" and other != 0 and tensor.dim() and tensor.layout is torch.strided:
        on_host["other"] = 1 / float(other)  # CUDA multiplies by a plain number's reciprocal
        product = getattr(torch.ops.aten, op.name.replace("div", "mul"))
        return product.out if op.outs else product.Tensor
    return op.overload


def _is_complex(value: Any) -> bool:
    return value.is_complex() if isinstance(value, Tensor) else isinstance(value, complex)


def softmax(self: Tensor, dim: int, half_to_float: bool, *, log: bool = False) -> Tensor:
    """With PyTorch's `sum`, which is a tree on the CPU too."""
    if not self.is_floating_point() or not self.numel():
        return torch._softmax(self, dim, False).to(torch.float32 if half_to_float else self.dtype)
    shifted = self.to(_computing_type(self), memory_format=torch.contiguous_format, copy=True)
    shifted -= shifted.amax(dim, keepdim=True)
    if log:
        shifted -= shifted.exp().sum(dim, keepdim=True).log()
    else:
        shifted /= shifted.exp_().sum(dim, keepdim=True)
    return shifted if half_to_float else shifted.to(self.dtype)


def softmax_backward(
    grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype, *, log: bool = False
) -> Tensor:
    grad, output = (x.to(_computing_type(x)).contiguous() for x in (grad_output, output))
    if log:
        result = output.exp().mul_(-grad.sum(dim, keepdim=True)).add_(grad)
    else:
        result = grad * output
        result.addcmul_(output, -result.sum(dim, keepdim=True))
    return result.to(input_dtype)


def _computing_type(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def to_integers(floats: Tensor, dtype: torch.dtype) -> Tensor:
    """CUDA's cast, which saturates in 32 or 64 bits. The CPU's gives the lowest number instead."""
    through = torch.int32 if dtype in (torch.int8, torch.int16, torch.int32) else torch.int64
    limits, values = torch.iinfo(through), floats.to(_computing_type(floats))
    is_small = through is torch.int32 and floats.dtype is not torch.float64
    integers = values.to(through)
    integers.masked_fill_(values >= float(limits.max), limits.max)
    integers.masked_fill_(values <= float(limits.min), limits.min)
    return integers.masked_fill_(values.isnan(), 0 if is_small else limits.min)
