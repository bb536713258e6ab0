"""The layouts of layers' results and gradients, for operands that are not contiguous."""

import re
from functools import partial
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

LAYERS = re.compile(
    r"nn\.functional\.(conv\w+|\w*(avg|max)_pool\dd|(batch|group|instance|layer)_norm"
    r"|interpolate|grid_sample|pad|\w+_shuffle)"
)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def _turned(leaf):
    """On the device, with its channels last, or else with its last two axes swapped in memory."""
    if not torch.is_tensor(leaf):
        return leaf
    x = leaf.detach().cuda()
    if x.dim() == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    elif x.dim() >= 2:
        x = x.mT.contiguous().mT
    return x.requires_grad_(leaf.requires_grad)


def _long_axes(sample):
    return sum(sum(n > 1 for n in x.shape) for x in _tensors(sample) if x.numel())


def _form(x):
    strides = [step * (n > 1) for step, n in zip(x.stride(), x.shape, strict=True)]
    return str(x.dtype).removeprefix("torch."), [*x.shape], strides


def _layouts(op):
    torch.manual_seed(0)
    samples = islice(op.sample_inputs("cpu", torch.float32, requires_grad=True), 10)
    sample = max([(each.input, each.args, each.kwargs) for each in samples], key=_long_axes)
    first, args, kwargs = operands = tree_map(_turned, sample)
    results = op(first, *args, **kwargs)
    inputs, outputs = ([x for x in _tensors(t) if x.requires_grad] for t in (operands, results))
    ones = [torch.ones(x.shape, device="cuda") for x in outputs]
    gradients = torch.autograd.grad(outputs, inputs, ones, allow_unused=True)
    return [str(list(map(_form, _tensors(tree)))) for tree in (operands, results, gradients)]


CASES = {
    f"{op.name}.{op.variant_test_name}": partial(_layouts, op)
    for op in op_db
    if LAYERS.fullmatch(op.name) and op.variant_test_name != "without_cudnn"
}
