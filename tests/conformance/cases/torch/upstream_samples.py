"""PyTorch's own samples of its operators, made on the host and then moved to the device."""

import re
from functools import partial
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

# Common ones, whose samples are the same in each release that is served.
OPERATORS = """
    add sub mul div.floor_rounding remainder pow exp log1p sqrt rsqrt sin tanh sigmoid erf abs
    sign round clamp lerp maximum eq where logical_and isnan nan_to_num angle igamma sum prod
    var std_mean amax argmax max.reduction_with_dim cumsum cummax logsumexp linalg.vector_norm
    all median histc bucketize searchsorted isin mm bmm addmm baddbmm mv dot matmul einsum outer
    linalg.cholesky linalg.inv linalg.solve linalg.qr linalg.det fft.rfft fft.irfft fft.hfft cat
    stack flip roll tril repeat unfold as_strided diag_embed index_select index_add index_copy
    index_fill index_put __getitem__ gather scatter scatter_add scatter_reduce.amax masked_fill
    masked_select masked_scatter take_along_dim repeat_interleave softmax log_softmax.with_dtype
    native_layer_norm native_batch_norm arange linspace eye full_like randn multinomial
    to_sparse topk linalg.eig svd_lowrank
"""
LAYERS = """
    linear conv1d conv2d conv_transpose2d layer_norm group_norm rms_norm batch_norm
    instance_norm normalize relu gelu silu softplus prelu glu dropout embedding avg_pool2d
    adaptive_avg_pool2d interpolate.nearest interpolate.bilinear grid_sample pad.constant
    pad.reflect unfold pixel_shuffle cross_entropy nll_loss mse_loss smooth_l1_loss
    binary_cross_entropy_with_logits kl_div ctc_loss cosine_similarity
"""
# Their values are random, or one of several right ones, so only the form counts.
NOT_UNIQUE = re.compile(r"randn|dropout|multinomial|eig|svd")


def _operands(op, dtype):
    """The largest of the first samples, since the very first tend to be empty or scalars."""
    torch.manual_seed(0)
    samples = [(s.input, s.args, s.kwargs) for s in islice(op.sample_inputs("cpu", dtype), 6)]
    return max(samples, key=lambda sample: min(500, sum(x.numel() for x in _tensors(sample))))


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def _to_device(leaf):
    if torch.is_tensor(leaf):
        return leaf.cuda()
    return "cuda" if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf


def _call(op, operands):
    first, args, kwargs = operands
    return op(first, *args, **kwargs)


def _brief(op, result, with_values=True):
    """A tensor's form, and eight of its values."""
    if not torch.is_tensor(result):
        return result
    dense = result.detach().to_dense()
    strides = [step for step, size in zip(dense.stride(), dense.shape, strict=True) if size > 1]
    form = f"{dense.device} {dense.dtype} {list(dense.shape)} {strides if dense.numel() else ''}"
    if NOT_UNIQUE.search(op.full_name) or not with_values:
        return form
    flat = dense.cpu().flatten()
    return form, flat[:: max(1, len(flat) // 8)][:8].clone()


def _result(op, dtype):
    result = _call(op, tree_map(_to_device, _operands(op, dtype)))
    # Versions of PyTorch draw different 16-bit samples from one seed.
    return [_brief(op, each, dtype != torch.float16) for each in tree_leaves(result)[:3]]


def _gradient(op):
    operands = tree_map(_to_device, _operands(op, torch.float64))
    first = _tensors(operands)[0].requires_grad_()
    result = next(each for each in _tensors(_call(op, operands)) if each.requires_grad)
    return _brief(op, torch.autograd.grad(result.to_dense().sin().sum().real, first)[0])


def _with_each_on_the_host(op):
    """Where the result is, if one operand was left behind."""
    leaves, structure = tree_flatten(_operands(op, torch.float32))
    outcomes = []
    for left in _tensors(leaves)[:5]:
        moved = [leaf.clone() if leaf is left else _to_device(leaf) for leaf in leaves]
        try:
            result = _call(op, tree_unflatten(moved, structure))
            outcomes.append([each.device.type for each in _tensors(result)[:1]])
        except (RuntimeError, ValueError):
            outcomes.append("refused")
    return outcomes


def _cases():
    names = {*OPERATORS.split(), *(f"nn.functional.{name}" for name in LAYERS.split())}
    for op in op_db:
        if op.full_name not in names:
            continue
        for dtype in torch.float32, torch.float16, torch.int64:
            yield f"{op.full_name} {str(dtype)[6:]}", partial(_result, op, dtype)
        yield f"{op.full_name} mixed", partial(_with_each_on_the_host, op)
        if op.supports_autograd:
            yield f"{op.full_name} gradient", partial(_gradient, op)


CASES = dict(_cases())
