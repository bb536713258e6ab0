"""`scaled_dot_product_attention`, where the GPU would use a fused kernel.

PyTorch's own fallback, of plain operations, gives the same values. But it keeps the scores in
device memory, and lays out its result otherwise. One kernel here stands for all the fused ones.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _SDPBackend

from gpulib.adapters import gpu
from gpulib.adapters.refusals import refuse
from gpulib.adapters.torch.exactness import HALVES
from gpulib.adapters.torch.kernels import host_generator


def _is_ampere_or_newer() -> bool:
    return gpu.COMPUTE_CAPABILITY >= (8, 0)


def _suits_flash(query: Tensor, key: Tensor, value: Tensor, mask: Any, is_causal: bool) -> bool:
    return (
        torch.backends.cuda.flash_sdp_enabled()
        and _is_ampere_or_newer()
        and query.dtype in HALVES
        and mask is None
        and query.size(3) == value.size(3) <= 256
        and (not is_causal or query.size(2) == key.size(2))
    )


def _suits_efficient(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and query.dtype in (*HALVES, torch.float32)
        and (query.dtype is not torch.bfloat16 or _is_ampere_or_newer())
        and query.size(1) == key.size(1)
        and all(x.size(3) * x.element_size() % 16 == 0 for x in (query, value))
    )


def _suits_cudnn(query: Tensor, value: Tensor) -> bool:
    return (
        torch.backends.cuda.cudnn_sdp_enabled()
        and _is_ampere_or_newer()
        and query.dtype in HALVES
        and all(x.size(3) % 8 == 0 and x.size(3) <= 128 for x in (query, value))
    )


def _choose(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> int:
    operands = query, key, value
    can_fuse = (
        all(not x.is_nested and x.dim() == 4 and x.numel() and x.stride(3) == 1 for x in operands)
        and query.size(0) == key.size(0)
        and query.size(3) == key.size(3)
        and key.shape[:3] == value.shape[:3]
        and (query.size(1) % key.size(1) == 0 if enable_gqa else query.size(1) == key.size(1))
    )
    if can_fuse and (
        _suits_flash(*operands, mask, is_causal)
        or _suits_efficient(*operands)
        or (_suits_cudnn(query, value) and not torch.backends.cuda.math_sdp_enabled())
    ):
        return int(_SDPBackend.EFFICIENT_ATTENTION)
    if not torch.backends.cuda.math_sdp_enabled():
        raise RuntimeError("No available kernel. Aborting execution.")
    return int(_SDPBackend.MATH)


class _Attention:
    """The steps that the forward and the backward pass share, in float32."""

    def __init__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> None:
        self.group = query.size(1) // key.size(1)  # the query's heads that share a key's
        self.query = query.float()
        self.key, self.value = (x.float().repeat_interleave(self.group, 1) for x in (key, value))
        self.scale = query.size(3) ** -0.5 if scale is None else scale

    def weights(self, bias: Tensor | None, is_causal: bool) -> tuple[Tensor, Tensor]:
        """The softmax of the scores, and the logarithm of its divisor."""
        scores = (self.query * self.scale) @ self.key.mT
        if bias is not None:
            scores += bias
        if is_causal:
            scores.masked_fill_(torch.ones(scores.shape[2:], dtype=torch.bool).triu(1), -torch.inf)
        largest = scores.amax(3, keepdim=True)
        largest.masked_fill_(largest.isneginf(), 0)  # a row that is all masked gives zeros
        total = scores.sub_(largest).exp_().sum(3, keepdim=True).clamp_(min=1)
        return scores.div_(total), (largest + total.log()).squeeze(3)


def _dropout_factors(weights: Tensor, dropout: float, seed: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(int(seed))
    kept = torch.rand(weights.shape, generator=generator, dtype=weights.dtype) >= dropout
    return kept * (1 / (1 - dropout) if dropout < 1 else 0.0)


def _heads_inside(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The efficient kernel's layout: the heads of one position lie side by side."""
    return torch.empty_permuted(values.shape, (0, 2, 1, 3), dtype=dtype).copy_(values)


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    if attn_bias is not None and attn_bias.dtype != query.dtype:
        what = f"attention of {query.dtype} with a mask of {attn_bias.dtype}, which a GPU misreads,"
        refuse(what, "Give the mask the query's type.")
    attention = _Attention(query, key, value, scale)
    weights, log_sum_exp = attention.weights(attn_bias, is_causal)
    seed = torch.tensor(host_generator(None).initial_seed() % 2**32 if dropout_p else 0)
    if dropout_p:
        weights *= _dropout_factors(weights, dropout_p, seed)
    if _suits_flash(query, key, value, attn_bias, is_causal):
        output = torch.empty_like(query).copy_(weights @ attention.value)
    else:
        output = _heads_inside(weights @ attention.value, query.dtype)
    return output, log_sum_exp, seed, torch.tensor(0)


def _backward(
    grad_out_: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    philox_seed: Tensor,
    dropout_p: float,
    grad_input_mask: list[bool],
    is_causal: bool = False,
    scale: float | None = None,
    **unused: Any,
) -> tuple[Tensor | None, ...]:
    attention, grad = _Attention(query, key, value, scale), grad_out_.float()
    weights, _ = attention.weights(attn_bias, is_causal)
    dropped = weights * _dropout_factors(weights, dropout_p, philox_seed) if dropout_p else weights
    of_scores = (grad @ attention.value.mT).mul_(dropped)
    of_scores.addcmul_(weights, -of_scores.sum(3, keepdim=True))
    of_query = of_scores @ attention.key * attention.scale
    of_key, of_value = (
        each.unflatten(1, (-1, attention.group)).sum(2)
        for each in (of_scores.mT @ attention.query * attention.scale, dropped.mT @ grad)
    )
    of_bias = of_scores.to(query.dtype) if grad_input_mask[3] else None
    return *(_heads_inside(each, query.dtype) for each in (of_query, of_key, of_value)), of_bias


ON_TWINS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_efficient_attention": _forward,
    "_scaled_dot_product_efficient_attention_backward": _backward,
}
ON_DEVICE: dict[str, Callable[..., Any]] = {"_fused_sdp_choice": _choose}
