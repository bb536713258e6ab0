"""Layers, optimisers, random numbers, and PyTorch's own transforms."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint


def _x(*shape):
    return (torch.arange(torch.Size(shape).numel()).reshape(shape).sin()).cuda()


def _seeded(layer):
    generator = torch.Generator().manual_seed(0)
    for parameter in layer.parameters():
        parameter.data.uniform_(-0.5, 0.5, generator=generator)
    return layer.cuda()


def _gradients(layer, *inputs):
    """In float64, since a GPU rounds float32 to TF32 in convolutions and recurrent layers."""
    layer = _seeded(layer).double()
    output = layer(*(x.double() if x.is_floating_point() else x for x in inputs))
    output = output[0] if isinstance(output, tuple) else output
    output.sin().sum().backward()
    return output.contiguous(), next(layer.parameters()).grad.to_dense()


def _trained(optimizer, **options):
    layer = _seeded(nn.Linear(3, 2))
    optimizer = optimizer(layer.parameters(), lr=0.1, **options)
    for _ in range(3):
        optimizer.zero_grad()
        layer(_x(4, 3)).square().mean().backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 0.1)
        optimizer.step()
    return layer.weight


def _attention(backend, dtype, key_heads=2, **options):
    query = _x(1, 2, 8, 8).to(dtype).requires_grad_()
    key = _x(1, key_heads, 8, 8).cos().to(dtype).requires_grad_()
    with sdpa_kernel(backend):
        output = F.scaled_dot_product_attention(query, key, key, **options)
    output.sum().backward()
    return output, key.grad.contiguous()


_gradients(nn.Conv2d(2, 2, 2, groups=2), _x(2, 2, 3, 3))
_gradients(nn.ConvTranspose2d(2, 1, 2), _x(1, 2, 2, 2))
_gradients(nn.Conv3d(1, 1, 2), _x(1, 1, 3, 3, 3))
_gradients(nn.BatchNorm2d(2), _x(2, 2, 2, 2))
_gradients(nn.InstanceNorm1d(2, affine=True), _x(2, 2, 3))
_gradients(nn.RMSNorm(3), _x(2, 3))
_gradients(nn.LSTM(3, 2, 2, bidirectional=True), _x(4, 2, 3))
_gradients(nn.GRU(3, 2), _x(4, 2, 3))
_gradients(nn.RNN(3, 2), _x(4, 2, 3))
_gradients(nn.LSTMCell(3, 2), _x(2, 3))
_gradients(nn.GRUCell(3, 2, bias=False), _x(2, 3))
_gradients(nn.Embedding(3, 2), torch.tensor([0, 2, 0]).cuda())
_gradients(nn.Embedding(3, 2, sparse=True), torch.tensor([0, 2, 0]).cuda())
_gradients(nn.EmbeddingBag(3, 2), torch.tensor([[0, 2], [1, 1]]).cuda())
_gradients(nn.TransformerEncoderLayer(8, 2, 8, dropout=0), _x(3, 2, 8))
_gradients(nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), _x(2, 3))
_trained(torch.optim.SGD, momentum=0.9)
_trained(torch.optim.SGD, fused=True)
_trained(torch.optim.Adam)
_trained(torch.optim.AdamW, fused=True)
_trained(torch.optim.AdamW, capturable=True)
_trained(torch.optim.RMSprop, foreach=False)
_attention(SDPBackend.MATH, torch.float32)
_attention(SDPBackend.EFFICIENT_ATTENTION, torch.float32, is_causal=True)
_attention(SDPBackend.EFFICIENT_ATTENTION, torch.float32, attn_mask=_x(8, 8) > 0, scale=0.5)
_attention(SDPBackend.EFFICIENT_ATTENTION, torch.float32, attn_mask=_x(8, 8) > 2)
_attention(SDPBackend.EFFICIENT_ATTENTION, torch.float64)
_attention(SDPBackend.FLASH_ATTENTION, torch.bfloat16, is_causal=True)
_attention(SDPBackend.FLASH_ATTENTION, torch.bfloat16, 1, enable_gqa=True)
_attention(SDPBackend.FLASH_ATTENTION, torch.float32)
_attention(SDPBackend.FLASH_ATTENTION, torch.float16, attn_mask=_x(8, 8) > 0)
torch.vmap(torch.dot)(_x(2, 3), _x(2, 3))
torch.func.jacrev(torch.sin)(_x(3))
torch.func.jvp(lambda x: x * x + 1, (_x(3),), (_x(3),))
torch.autograd.gradcheck(torch.tanh, _x(3).double().requires_grad_())
torch.export.export(_seeded(nn.Linear(3, 2)), (_x(3),)).module()(_x(3))
nn.DataParallel(_seeded(nn.Linear(3, 2)))(_x(2, 3).cpu())
torch.rand(2, device="cuda", generator=torch.Generator())
torch.rand(2, generator=torch.Generator("cuda"))
torch.randperm(4, device="cuda", generator=torch.Generator("cuda")).sort()[0]
torch.multinomial(torch.eye(3).cuda(), 1, generator=torch.Generator("cuda"))
torch.Generator("cuda").device.type
torch.Generator("cuda").manual_seed(258).get_state()
torch.Generator("cuda").set_state(torch.get_rng_state())
F.dropout(torch.ones(1000).cuda()).unique()


def each_side_has_its_own_generator():
    torch.manual_seed(1)
    alone = torch.rand(2)
    torch.manual_seed(1)
    F.dropout(torch.rand(2, device="cuda"))
    return torch.equal(alone, torch.rand(2)), torch.cuda.initial_seed()


def restored_random_state():
    state = torch.cuda.get_rng_state()
    first, second = torch.randn(8, device="cuda"), torch.randn(8, device="cuda")
    torch.cuda.set_rng_state(state)
    return torch.equal(first, second), torch.equal(first, torch.randn(8, device="cuda"))


def checkpoint_repeats_its_dropout():
    x = torch.ones(64).cuda().requires_grad_()
    y = checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=False)
    y.sum().backward()
    return torch.equal(x.grad, 2 * y)


def attention_repeats_its_dropout():
    x, value = _x(1, 1, 8, 8), torch.eye(8).cuda()[None, None].requires_grad_()
    weights = F.scaled_dot_product_attention(x, x, value, dropout_p=0.5)
    weights.sum().backward()
    is_repeated = torch.allclose(value.grad[..., 0], weights.sum(2), atol=1e-3)
    return is_repeated, bool((weights == 0).any())


def scaler_skips_an_overflow():
    layer, scaler = _seeded(nn.Linear(3, 2)), torch.amp.GradScaler(init_scale=2.0**16)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = layer(_x(2, 3)).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale(), layer.bias


def encoder_in_inference():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    encoder = _seeded(nn.TransformerEncoder(layer, 1)).eval()
    padding = torch.tensor([[False, False, True], [False, False, False]]).cuda()
    with torch.inference_mode():
        return encoder(_x(2, 3, 8)), encoder(_x(2, 3, 8), src_key_padding_mask=padding)


def pinning_loader():
    batches = torch.utils.data.DataLoader(torch.arange(4), batch_size=2, pin_memory=True)
    return [(batch.is_pinned(), batch.cuda(non_blocking=True)) for batch in batches]


def operator_for_the_host_alone():
    @torch.library.custom_op("cases::host_alone", mutates_args=(), device_types="cpu")
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    return double(_x(2))


def deterministic_mode_refuses():
    torch.use_deterministic_algorithms(True)
    try:
        return torch.histc(_x(4))
    finally:
        torch.use_deterministic_algorithms(False)
