"""What CUDA's kernels refuse, though the CPU's would take it."""

import re
from functools import cache

import torch

from gpulib.adapters import gpu
from gpulib.adapters.refusals import refuse
from gpulib.adapters.torch.schemas import Operands, Operator, tensors_in

# Operands that may stay on the host, whatever their shape.
_MAY_BE_ON_HOST = {
    "index": {"indices"},
    "_index_put_impl": {"indices"},
    "bernoulli": {"p"},
    "fill": {"self"},
}
_FLOATS_ONLY = re.compile(
    r"mm|bmm|addmm|addbmm|baddbmm|addmv|dot|vdot|convolution|\w*(avg|max)_pool\w+"
    r"|upsample_(bi|tri)?(linear|cubic)\w+|_upsample_bi\w+|native_dropout_backward"
)
_NO_HALVES = {"igamma", "igammac", "angle", "_ctc_loss", "histc"}
_ONE_TYPE = {"native_layer_norm", "native_group_norm"}
# Their CUDA kernels add in an order that changes from run to run.
_NOT_DETERMINISTIC = re.compile(
    r"histc|nll_loss2d_forward|(adaptive_max_pool2d|_adaptive_avg_pool[23]d|avg_pool3d|_ctc_loss"
    r"|fractional_max_pool[23]d|max_pool3d_with_indices|grid_sampler_[23]d|reflection_pad[13]d"
    r"|upsample_(bi|tri)?(linear|cubic)\dd)_backward"
)
# The CPU has these for FP8 or the wider unsigned integers. CUDA gains a few with each release.
_FLOAT8_IN_DOUBT = re.compile(r"abs|mm|bmm|addmm|baddbmm|addmv|dot")
_UNSIGNED_IN_DOUBT = re.compile(r"mul|bitwise_\w+|index|sort")
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def check(op: Operator, operands: Operands) -> None:
    tensors = list(tensors_in(operands, op.tensors))
    for name, tensor in tensors:
        if not tensor.is_cuda and not _may_be_on_host(op, name, tensor):
            _refuse_device(op, name, tensor, [name for name, each in tensors if each.is_cuda])
    if not tensors:
        return
    dtype = tensors[0][1].dtype
    if _lacks_type(op, dtype):
        # cuDNN's error has another class than those of PyTorch's own kernels.
        is_cudnn = op.family == "convolution" and not operands["transposed"]
        kind = RuntimeError if is_cudnn else NotImplementedError
        raise kind(f'"{op.name}" not implemented for {dtype} on CUDA. Convert to torch.float32.')
    if op.family in _ONE_TYPE:
        for name, tensor in tensors:
            if tensor.dtype != dtype:
                raise RuntimeError(
                    f"expected scalar type {dtype} but found {tensor.dtype} ({name})"
                )
    if op.family.startswith("_scaled_mm") and gpu.COMPUTE_CAPABILITY < (8, 9):
        refuse("torch._scaled_mm, which needs a newer GPU,", "Choose one, as with --gpu h100.")
    if op.family == "_int_mm":
        _check_integer_product(operands["self"], operands["mat2"])
    if op.family == "fill" and dtype is torch.float16 and type(operands["value"]) in (int, float):
        # This raises at an overflow. The CPU's kernel would not, for a single element.
        torch.full((2,), operands["value"], dtype=dtype, device="cpu")
    is_sparse_product = op.family in ("mm", "addmm") and any(x.is_sparse for _, x in tensors)
    if _is_in_doubt(op, dtype) or (is_sparse_product and dtype.itemsize == 2):
        refuse(f"PyTorch's {op.name} for {dtype}, which CUDA may lack,")
    if torch.are_deterministic_algorithms_enabled() and _depends_on_order(op, operands, dtype):
        torch._prims_common.alert_not_deterministic(op.name)


def _is_in_doubt(op: Operator, dtype: torch.dtype) -> bool:
    if dtype is torch.bfloat16:
        return op.family == "_amp_foreach_non_finite_check_and_unscale"
    if dtype.is_floating_point:
        return dtype.itemsize == 1 and _matches(_FLOAT8_IN_DOUBT, op.family)
    return dtype in _WIDE_UNSIGNED and _matches(_UNSIGNED_IN_DOUBT, op.family)


def _depends_on_order(op: Operator, operands: Operands, dtype: torch.dtype) -> bool:
    if op.family == "bincount":
        return operands.get("weights") is not None
    if op.family in ("median", "nanmedian"):
        return "dim" in operands
    if op.family == "scatter_reduce":
        return operands["reduce"] == "prod"
    if operands.get("reduction") == 0:  # a loss that adds nothing up
        return False
    return dtype.is_floating_point and _matches(_NOT_DETERMINISTIC, op.family)


def _lacks_type(op: Operator, dtype: torch.dtype) -> bool:
    if dtype.is_floating_point or dtype.is_complex:
        return dtype.itemsize == 2 and op.family in _NO_HALVES
    return _matches(_FLOATS_ONLY, op.family)


@cache
def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(name) is not None


def _may_be_on_host(op: Operator, name: str, tensor: torch.Tensor) -> bool:
    if name in _MAY_BE_ON_HOST.get(op.family, ()):
        return True
    # An elementwise kernel gets a tensor with no dimensions as a plain number.
    is_number = tensor.is_cpu and tensor.dim() == 0 and name not in op.written
    return is_number and not op.checks_all_devices


def _refuse_device(op: Operator, name: str, tensor: torch.Tensor, on_device: list[str]) -> None:
    if not on_device:
        raise RuntimeError(
            f"Expected a '{tensor.device}' device type for generator but found 'cuda'"
        )
    raise RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and "
        f"{tensor.device}! In {op.name}(), `{name}` is on {tensor.device}, and `{on_device[0]}` is "
        "on cuda:0."
    )


def _check_integer_product(left: torch.Tensor, right: torch.Tensor) -> None:
    if left.size(0) <= 16 or any(size == 0 or size % 8 for size in right.shape):
        raise RuntimeError(
            "on CUDA, _int_mm needs over 16 rows, and other sizes that are multiples of 8. "
            f"It got {list(left.shape)} and {list(right.shape)}."
        )
