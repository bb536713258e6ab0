"""Functions under `torch.compile`, tested against themselves without it."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch._inductor import metrics
from torch.testing import assert_close


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


def indices(limit, *shape):
    return torch.randint(limit, shape, device="cuda")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check(function, *args, **options):
    assert_close(torch.compile(function, fullgraph=True, **options)(*args), function(*args))


def test_pointwise_operations_become_one_kernel():
    metrics.reset()
    with torch._inductor.config.patch(fx_graph_cache=False):
        check(lambda x, bias: F.gelu(x + bias) * 2, randn(9, 33), randn(33))
    assert metrics.generated_kernel_count == 1


def test_swiglu_in_bfloat16():
    check(lambda x, y: (F.silu(x.float()) * y).to(x.dtype), *randn(2, 50, dtype=torch.bfloat16))


def test_softmax():
    check(lambda x: (x / 3).softmax(-1), randn(5, 70))


def test_layer_norm():
    check(lambda x, weight: F.layer_norm(x, [48], weight), randn(6, 48), randn(48))


def test_embedding():
    check(lambda at, table: F.embedding(at, table).relu(), indices(20, 3, 5), randn(20, 8))


def test_index_add():
    check(lambda x, at: x.new_zeros(4).index_add(0, at, x.round()), randn(90), indices(4, 90))


def test_a_running_sum():
    check(lambda x: x.cumsum(-1) + 1, randn(3, 40))


def test_a_product_between_kernels():
    check(lambda x, weight: (x.tanh() @ weight).sigmoid(), randn(7, 16), randn(16, 8))


def test_dynamic_shapes():
    norm = torch.compile(lambda x: x.square().sum(-1).sqrt(), dynamic=True)
    for x in (randn(3, 20), randn(5, 77)):
        assert_close(norm(x), x.norm(dim=-1))


def test_a_loss_and_its_gradient():
    def loss(logits, labels):
        return F.cross_entropy(2 * logits, labels)

    logits, labels = randn(8, 10).requires_grad_(), indices(10, 8)
    got = torch.autograd.grad(torch.compile(loss)(logits, labels), logits)
    assert_close(got, torch.autograd.grad(loss(logits, labels), logits))


def test_dropout():
    kept = torch.compile(lambda x: F.dropout(x, 0.5))(torch.ones(1000, device="cuda"))
    assert set(kept.tolist()) == {0, 2} and 0.8 < kept.mean() < 1.2


@triton.jit
def twice(x, y, n):
    at = tl.arange(0, 64)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)


def test_a_triton_kernel_inside():
    def function(x):
        y = torch.empty_like(x)
        twice[(1,)](x, y, len(x))
        return y + 1

    check(function, randn(50))
