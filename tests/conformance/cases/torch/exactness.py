"""Long sums are as exact as a GPU's, which keeps them in float32 and adds them as a tree.

Each case says whether the error, against float64, is within a few roundings of the largest value.
"""

import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float32


def _random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape))).cuda()


def _is_exact(function, dtype, *shapes, roundings=2):
    """The result, and then the gradient of each operand."""

    def results(wide):
        operands = [_random(*shape).to(dtype).to(wide).requires_grad_() for shape in shapes]
        result = function(*operands)
        weights = _random(1, *result.shape)[0].to(dtype).to(wide)
        return result, *torch.autograd.grad(result, operands, weights)

    bound = roundings * torch.finfo(dtype).eps
    pairs = zip(results(dtype), results(torch.float64), strict=True)
    return [bool((got - true).abs().max() <= bound * true.abs().max()) for got, true in pairs]


def _rows(count):
    return torch.zeros(count, dtype=torch.int64).cuda()


_is_exact(lambda x, w, b: F.layer_norm(x, (64,), w, b), float16, (3000, 64), (64,), (64,))
_is_exact(lambda x, w, b: F.layer_norm(x, (64,), w, b), bfloat16, (3000, 64), (64,), (64,))
_is_exact(lambda x, w: F.layer_norm(x, (8,), w), float32, (100000, 8), (8,), roundings=16)
_is_exact(lambda x, w: F.rms_norm(x, (64,), w), bfloat16, (3000, 64), (64,))
_is_exact(lambda x, w, b: F.group_norm(x, 2, w, b), bfloat16, (600, 4, 16), (4,), (4,))
_is_exact(lambda x, w: F.batch_norm(x, None, None, w, training=True), bfloat16, (3000, 4), (4,))
_is_exact(F.linear, float16, (3000, 8), (8, 8), (8,))
_is_exact(F.linear, bfloat16, (4, 3000), (2, 3000), (2,))
_is_exact(torch.mv, bfloat16, (3000, 4), (4,))
_is_exact(torch.dot, bfloat16, (3000,), (3000,))
_is_exact(torch.bmm, bfloat16, (2, 2, 3000), (2, 3000, 2))
_is_exact(F.conv2d, bfloat16, (64, 2, 12, 12), (2, 2, 3, 3), (2,))
_is_exact(F.conv_transpose1d, float16, (64, 2, 100), (2, 2, 3), (2,))
_is_exact(lambda x: x.sum((0, 2)), bfloat16, (1000, 3, 5))
_is_exact(lambda x: x.mean(0), float16, (5000, 3))
_is_exact(lambda x: x.var(0), bfloat16, (5000, 3))
_is_exact(lambda x: x.norm(dim=0), bfloat16, (5000, 3))
_is_exact(lambda x: x.norm(), float32, (2000000,), roundings=4)
_is_exact(lambda x: x.sum(0), float32, (500000, 2), roundings=4)
_is_exact(lambda x: x.softmax(0), bfloat16, (3000, 3), roundings=4)
_is_exact(lambda x: x.log_softmax(1), float32, (2, 200000), roundings=8)
_is_exact(lambda x: x.softmax(0), float32, (50000, 2), roundings=16)
_is_exact(lambda w: F.embedding(_rows(4000), w), bfloat16, (2, 8))
_is_exact(lambda x: F.avg_pool2d(x, 40), bfloat16, (1, 2, 40, 40))
_is_exact(lambda x: F.adaptive_avg_pool2d(x, 2), bfloat16, (1, 2, 80, 80))
_is_exact(lambda x: F.interpolate(x, scale_factor=30), bfloat16, (1, 1, 2, 2))
_is_exact(lambda x: F.nll_loss(x, _rows(3000)), bfloat16, (3000, 2))
_is_exact(F.mse_loss, bfloat16, (3000, 2), (3000, 2))
_is_exact(F.prelu, bfloat16, (3000, 2), (2,))
