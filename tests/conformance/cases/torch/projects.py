"""What the tests and training scripts of kernel projects do around their kernels."""

import copy
import io
import os
import tempfile
import threading

import numpy as np
import torch
import torch.nn.functional as F
from torch import bfloat16, cuda, float16, float32, float64, int32, int64, nn

E4, E5 = torch.float8_e4m3fn, torch.float8_e5m2


def _h(*shape, dtype=float32):
    return (3 * torch.arange(torch.Size(shape).numel()).reshape(shape).sin()).to(dtype)


def _x(*shape, dtype=float32):
    return _h(*shape, dtype=dtype).cuda()


def _t(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="cuda")


def _cast(function, dtype=float16):
    with torch.autocast("cuda", dtype):
        return function().dtype


def _last(*shape):
    return _x(*shape).to(memory_format=torch.channels_last)


def _form(x):
    return x.dtype, [*x.shape], [*x.stride()], x.is_cuda


def _grad(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs).sum(), inputs)


def _deterministic(function):
    torch.use_deterministic_algorithms(True)
    try:
        return function()
    finally:
        torch.use_deterministic_algorithms(False)


_t([float("nan"), float("inf"), -float("inf"), 3e9, -3e9]).int()
_t([float("nan"), float("inf"), -float("inf"), 3e19, -3e19]).long()
_t([300.0, -1.0, -200.0, float("nan")]).to(torch.uint8)
_t([300.0, -200.0, 1e10, float("nan")]).to(torch.int8)
_t([70000.0, -70000.0, 1e10]).to(torch.int16)
_t([float("nan"), float("inf"), 60000.0], float16).int()
_t([3e9, float("nan")], float64).to(int32)
_t([3e9, float("nan")]).to("cpu", int32)
torch.zeros(2, dtype=int32).cuda().copy_(_t([3e9, float("nan")]))
torch.tensor([3e9, float("nan")]).to("cuda", int32)
_t([1e6, 3.3, -0.0]).to(E5).view(torch.uint8)
_x(4).to(E4) + _x(4).to(E4)
_x(4).to(E4) * 2
_x(4).to(E4).abs()
_x(4).to(E4).max()
_x(4).to(E4).sum()
_x(4).to(E4) == _x(4).to(E4)
_x(4).to(E4)[_t([1, 0])]
_x(4).to(E4).isnan()
torch.cat([_x(4).to(E4)] * 2)
_x(4, 4).to(E4) @ _x(4, 4).to(E4)
torch.randn(2, dtype=E4, device="cuda")
torch.zeros(2, dtype=E4, device="cuda")
_x(4).to(E4).clamp(-1, 1)
_x(4).to(E4).masked_fill(_x(4) > 0, 0)
torch.where(_x(4) > 0, _x(4).to(E4), _x(4).to(E4))
_x(4, 4).to(E4).T.contiguous()
_t([1, 2], torch.uint32) + _t([1, 2], torch.uint32)
_t([1, 2], torch.uint32) & 1
_t([1, 2], torch.uint32) >> 1
_t([1, 2], torch.uint32) * 2
_t([1, 2], torch.uint32) ^ _t([1, 3], torch.uint32)
_t([1, 2], torch.uint16)[_t([1])]
_t([1, 2], torch.uint16).sum()
_t([1, 2], torch.uint64).max()
_t([1, 2], torch.uint32) < 2
_t([1, 2], torch.uint32) == 2
_t([2, 1], torch.uint32).sort()[0]
torch.arange(3, dtype=torch.uint32, device="cuda")
_form(torch.randint(0, 9, (3,), dtype=torch.uint32, device="cuda"))
_t([1, -8], int32) << 33
_t([1, -8], int32) >> 40
_t([-7, 7]) // _t([2, -2])
_t([2, 3]) ** -1
_t([2, 3]) ** _t([-1, 2])
_t([-(2**31)], int32).abs()
(_x(1000) / 3).view(int32).sum()
(_x(1000, dtype=float16) / 0.3).view(torch.int16).sum()
(_x(1000, dtype=bfloat16) * 0.3).view(torch.int16).sum()
(_x(1000, dtype=bfloat16) + 0.3).view(torch.int16).sum()
(_x(1000, dtype=float16) - 0.3).view(torch.int16).sum()
torch.add(_x(999, dtype=bfloat16), _x(999, dtype=bfloat16).flip(0), alpha=0.3).view(
    torch.int16
).sum()
_x(3, dtype=float16) * 1e5
_x(3, dtype=float16) * 1e-3 * torch.tensor(1e6)
_x(3, dtype=float16) * 1e-3 * _t(1e6)
_x(3, dtype=float16) / 1e5
_t([-60000.0], float16) + 70000
_t([0.1], float16) == 0.1
_t([0.1], bfloat16) > 0.1
_x(3, dtype=float16).masked_fill(_x(3) > 0, -1e9)
_x(3, dtype=float16).clamp(max=1e9)
_x(3, dtype=float16).fill_(1e9)
torch.full((2,), 1e9, dtype=float16, device="cuda")
torch.where(_x(3) > 0, _x(3, dtype=float16), -1e9)
torch.ones(5000, dtype=float16).cuda().cumsum(0)[-1].isfinite()
torch.full((70000,), 1.0, dtype=float16).cuda().mean()
torch.full((300,), 300.0, dtype=float16).cuda().norm()
torch.arange(300, dtype=bfloat16, device="cuda")
torch.linspace(0, 1, 300, dtype=float16, device="cuda")
_t([1e-40]) * 1
_t([0.0, -0.0]).max().signbit()
_t([1.0, float("nan"), 3.0]).sort(descending=True)
_t([1.0, float("nan"), 3.0]).argmax()
_t([2, 1, 2, 1]).argsort()
_t([2, 1, 2, 1]).mode()
_t([2.0, 1, 2, 1]).median(0)
_t([2.0, 1, 2, 1]).kthvalue(2)[0]
_t([3, 1, 2, 1]).unique(sorted=False)
_t([True, False]).sort()[0]
_t([True, False]).topk(1)[0]
_t([True, False]).argmax()
_t([True, False]).cumsum(0)
_t([1, 2, 2]).histc(2)
_t([1, 2, 2]).bincount(_x(3, dtype=float16))
torch.histogram(_x(4), 2)
torch.histogramdd(_x(4, 2), [2, 2])[0]
_x(4, dtype=float16).quantile(0.5)
_x(4).nonzero_static(size=3)
_x(3).apply_(abs)
_x(3).map_(_x(3), max)
_x(3).to_mkldnn()
_x(3).share_memory_().is_shared()
torch.linalg.inv(_x(2, 2, dtype=float16))
torch.linalg.inv(torch.zeros(2, 2).cuda())
torch.linalg.lstsq(_x(3, 2), _x(3, 1), driver="gelsd").solution
_form(torch.linalg.lstsq(_x(3, 2), _x(3, 1)).rank)
torch.linalg.lu_factor(_x(2, 2) + 1, pivot=False)[0]
torch.linalg.svd(_x(3, 2), driver="gesvd").S
torch.linalg.solve_triangular(_x(2, 2, dtype=bfloat16) + 1, _x(2, 2, dtype=bfloat16), upper=True)
torch.cdist(_x(2, 3, dtype=float16), _x(2, 3, dtype=float16))
torch.fft.rfft(_x(6, dtype=float16))
torch.fft.rfft(_x(8, dtype=bfloat16))
torch.stft(_x(16), 8, window=torch.hann_window(8), return_complex=True)
torch.mm(_x(2, 8, dtype=bfloat16), _x(8, 2, dtype=bfloat16), out_dtype=float32)
torch.bmm(_x(1, 2, 8, dtype=float16), _x(1, 8, 2, dtype=float16), out_dtype=float32)
torch.addmm(_x(2), _x(2, 8, dtype=float16), _x(8, 2, dtype=float16), out_dtype=float32)
_x(2, 8, dtype=float16) @ _x(8, 2)
torch.einsum("ij,jk", _x(2, 3, dtype=int64), _x(3, 2, dtype=int64))
torch.einsum("ij,ij->i", _x(2, 3, dtype=int64), _x(2, 3, dtype=int64))
torch.outer(_t([1, 2]), _t([1, 2]))
torch.kron(_t([1, 2]), _t([1, 2]))
torch.tensordot(_t([[1, 2]]), _t([[1], [2]]), 1)
torch.matrix_power(_t([[1, 1], [1, 0]]), 3)
_t([[True]]) @ _t([[True]])
torch._int_mm(_x(32, 16, dtype=torch.int8), _x(16, 16, dtype=torch.int8))
torch._int_mm(_x(32, 16, dtype=torch.int8), _x(16, 16, dtype=torch.int8).T)
torch._grouped_mm(_x(2, 16, 16, dtype=bfloat16), _x(2, 16, 16, dtype=bfloat16).mT)
torch.sparse.mm(_x(2, 2).to_sparse(), _x(2, 2))
_x(2, 2).to_sparse_csr() @ _x(2, 2)
_x(2, 2, dtype=float16).to_sparse() @ _x(2, 2, dtype=float16)
torch.nested.nested_tensor([_x(2, 3), _x(1, 3)], layout=torch.jagged).to_padded_tensor(0)
torch.segment_reduce(_x(4), "sum", lengths=_t([1, 3]))
F.one_hot(_t([0, 2]))
F.embedding(_t([0, 1], int32), _x(2, 2))
F.embedding(_t([0, 1], torch.int16), _x(2, 2))
F.embedding_bag(_t([0, 1]), _x(2, 2, dtype=bfloat16), _t([0]))
F.cross_entropy(_x(2, 3, dtype=float16), _t([0, -100]), label_smoothing=0.1)
F.cross_entropy(_x(2, 3), _t([-100, -100]))
F.cross_entropy(_x(2, 3), _t([0, 1], torch.uint8))
F.cross_entropy(_x(2, 3, dtype=float16), _t([0, 1]), weight=_x(3))
F.cross_entropy(_x(2, 3), _t([0, 1]), weight=_h(3))
F.ctc_loss(_x(4, 1, 3).log_softmax(2), torch.tensor([[1, 2]]), [4], [2])
F.mse_loss(_x(3, dtype=float16), _x(3))
F.layer_norm(_x(2, 8, dtype=bfloat16), (8,), _x(8))
F.rms_norm(_x(2, 8, dtype=bfloat16), (8,), _x(8))
_grad(lambda x, w: F.rms_norm(x, (8,), w).sin(), _x(2, 8), _x(8))
torch.native_layer_norm(_x(2, 8, dtype=float16), (8,), None, None, 1e-5)
torch.native_batch_norm(_x(4, 2, dtype=float16), None, None, None, None, True, 0.1, 1e-5)
torch.batch_norm_stats(_x(4, 2), 1e-5)
torch.native_dropout(_x(4), 0.0, True)
torch._softmax(_x(2, 3, dtype=float16), 1, True)
torch.softmax(_x(2, 3, dtype=bfloat16), 1, dtype=float32)
F.logsigmoid(_x(3, dtype=float16))
F.max_pool1d(_x(1, 1, 4, dtype=int64), 2)
F.interpolate(_x(1, 1, 2, 2, dtype=torch.uint8), scale_factor=2, mode="bilinear")
F.interpolate(_x(1, 1, 2, 2).abs().byte(), scale_factor=2)
F.grid_sample(_x(1, 1, 2, 2, dtype=bfloat16), _x(1, 1, 2, 2, dtype=bfloat16) / 3)
F.pad(_x(1, 1, 4, dtype=int64), (1, 1), "replicate")
F.unfold(_x(1, 1, 2, 2, dtype=int64), 2)
F.multi_margin_loss(_x(2, 3, dtype=float16), _t([0, 1]))
F.pdist(_x(3, 2, dtype=float16))
F.gumbel_softmax(_x(2, 3), hard=True).sum()
_form(F.conv2d(_last(2, 4, 4, 4), _x(8, 4, 3, 3)))
_form(F.conv2d(_x(2, 4, 4, 4), _last(8, 4, 3, 3)))
_form(F.conv2d(_last(2, 4, 4, 4).double(), _x(8, 4, 3, 3).double()))
_form(F.conv3d(_x(1, 2, 3, 3, 3).to(memory_format=torch.channels_last_3d), _x(2, 2, 2, 2, 2)))
_form(F.conv2d(_last(2, 4, 4, 4), _x(4, 1, 3, 3), groups=4))
_form(F.conv1d(_x(2, 8, 4).mT, _x(4, 1, 3), groups=4))
_form(F.conv1d(_x(2, 8, 4).mT, _x(4, 4, 3)))
_form(F.conv_transpose2d(_last(2, 4, 4, 4), _x(4, 8, 3, 3)))
_form(F.group_norm(_last(2, 4, 4, 4), 2))
_form(F.batch_norm(_last(2, 4, 4, 4), None, None, training=True))
_form(F.batch_norm(_x(2, 8, 4).mT, None, None, training=True))
_form(F.instance_norm(_last(2, 4, 4, 4)))
_form(F.layer_norm(_x(2, 8, 4).mT, (8,)))
_form(F.rms_norm(_x(2, 8, 4).mT, (8,)))
_form(F.max_pool2d(_last(2, 4, 4, 4), 2))
_form(F.avg_pool2d(_last(2, 4, 4, 4), 2))
_form(F.adaptive_max_pool2d(_last(2, 4, 4, 4), 2))
_form(F.adaptive_avg_pool2d(_last(2, 4, 4, 4), 2))
_form(F.interpolate(_last(2, 4, 4, 4), scale_factor=2, mode="bilinear"))
_form(F.interpolate(_last(2, 4, 4, 4), scale_factor=2, mode="bicubic"))
_form(F.pixel_shuffle(_last(2, 4, 4, 4), 2))
_form(F.pad(_last(2, 4, 4, 4), (1, 1, 1, 1), "reflect"))
_form(F.pad(_last(2, 4, 4, 4), (1, 1, 1, 1), "replicate"))
_form(F.dropout(_x(4, 6).T))
_form(F.softmax(_x(4, 6).T, 1))
_form(F.logsigmoid(_x(4, 6).T))
_form(_x(4, 6).T.sort(1)[0])
_form(_x(4, 6).T.cumsum(1))
_form(_x(4, 6).T.roll(1, 0))
_form(_x(4, 6).T.flip(0))
_form(_x(4, 6).T.tril())
_form(_x(4, 6).nonzero())
_form(_x(4, 6).nonzero(as_tuple=True)[0])
_form(torch.where(_x(4, 6) > 0)[1])
_form(_x(4, 6).T.masked_fill(_x(6, 4) > 0, 0))
_form(torch.tril_indices(3, 3, device="cuda"))
_form(torch.fft.rfft2(_x(2, 4, 4)))
_form(torch.fft.fft(_x(4, 6), dim=0))
_form(torch.fft.irfft(torch.fft.rfft(_x(4, 6), dim=0), dim=0))
_form(nn.LSTM(4, 4, batch_first=True).cuda()(_x(2, 3, 4))[0])
_form(F.scaled_dot_product_attention(*[_x(2, 4, 2, 8, dtype=float16).transpose(1, 2)] * 3))
_form(F.scaled_dot_product_attention(*[_x(2, 2, 4, 8)] * 3))
_form(F.scaled_dot_product_attention(*[_x(2, 2, 4, 8, dtype=float64)] * 3))
_form(_grad(lambda x: x.sum(1), _x(4, 6))[0])
_form(_grad(lambda x: F.conv2d(x, _x(8, 4, 3, 3)), _last(2, 4, 4, 4))[0])
F.scaled_dot_product_attention(*[_x(1, 1, 4, 8, dtype=float16)] * 3, attn_mask=_x(4, 4))
_form(_grad(lambda x: F.group_norm(x, 2).sin(), _last(2, 4, 4, 4))[0])
_form(_grad(lambda x: x.softmax(1).sin(), _x(4, 6).T)[0])
_cast(lambda: F.layer_norm(_x(2, 8, dtype=bfloat16), (8,)), bfloat16)
_cast(lambda: nn.LSTM(4, 4).cuda()(_x(2, 3, 4))[0])
_cast(lambda: nn.GRU(4, 4).cuda()(_x(2, 3, 4))[0], bfloat16)
_cast(lambda: nn.GRUCell(4, 4).cuda()(_x(2, 4)))
_cast(lambda: nn.BatchNorm1d(4).cuda()(_x(2, 4, dtype=float16)))
_cast(lambda: F.binary_cross_entropy(_x(2).sigmoid(), _x(2).sigmoid()))
_cast(lambda: F.interpolate(_x(1, 1, 2, 2, dtype=float16), scale_factor=2))
_cast(lambda: _h(2, 2) @ _h(2, 2))
_cast(lambda: torch.einsum("ij,jk", _x(2, 2), _x(2, 2, dtype=bfloat16)))
_cast(lambda: nn.MultiheadAttention(8, 2).cuda()(*[_x(3, 2, 8)] * 3)[1])
_cast(lambda: torch.linalg.inv(_x(2, 2) @ _x(2, 2)))
_deterministic(lambda: _x(4).cumsum(0))
_deterministic(lambda: _x(4).median(0)[0])
_deterministic(lambda: _x(4).kthvalue(1)[0])
_deterministic(lambda: _t([0, 1]).bincount(_x(2)))
_deterministic(lambda: _x(4).put_(_t([0]), _x(1)))
_deterministic(lambda: _x(4).scatter_reduce(0, _t([0]), _x(1), "prod"))
_deterministic(lambda: F.nll_loss(_x(1, 2, 2, 2), _t([[[0, 1], [1, 0]]])))
_deterministic(
    lambda: _grad(lambda x: F.interpolate(x, scale_factor=2, mode="bicubic"), _x(1, 1, 2, 2))
)
_deterministic(
    lambda: _grad(lambda x: F.interpolate(x, scale_factor=2, mode="linear"), _x(1, 1, 2))
)
_deterministic(lambda: _grad(lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), _x(1, 1, 2, 2)))
_deterministic(lambda: _grad(lambda x: F.max_pool3d(x, 2), _x(1, 1, 2, 2, 2)))
_deterministic(lambda: torch.empty(2, device="cuda"))
_x(4).data_ptr() % 256
_x(4)[1:].data_ptr() % 16
_x(0).data_ptr()
sorted(_x(4).__cuda_array_interface__)
_x(4, dtype=bfloat16).__cuda_array_interface__["typestr"]
_x(4).requires_grad_().__cuda_array_interface__
[int(each) for each in _x(4).__dlpack_device__()]
[int(each) for each in _h(4).pin_memory().__dlpack_device__()]
torch.from_dlpack(_x(2, 3).T)
np.from_dlpack(_x(4))
torch.utils.dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(_x(3)))
np.float32(2) * _x(2)
np.ones(2) * _x(2)
_x(2) * np.ones(2)
np.testing.assert_allclose(_x(2), _h(2))
torch.testing.assert_close(_x(2), _h(2))
torch.testing.assert_close(_x(2), _h(2), check_device=False)
_form(torch.testing.make_tensor((2, 3), dtype=bfloat16, device="cuda", noncontiguous=True))
(_x(2).type(), _x(2).get_device(), _x(2).storage().device, _x(2).is_cpu)
_h(2).type("torch.cuda.HalfTensor")
_h(2).type(cuda.LongTensor)
cuda.BFloat16Tensor([1, 2])
_x(2).new(3).zero_()
_x(2).new([1, 2])
torch.Tensor([1.0]).cuda(torch.device("cuda"))
torch.Tensor(_x(2))
torch.FloatTensor(_x(2))
torch.asarray([1, 2], device="cuda")
torch.normal(_x(2), _h(2).abs()).shape
torch.arange(_t(3))
torch.full((2,), _t(3.0))
torch.linspace(_t(0.0), _t(1.0), 3)
_x(4)[: _t(2)]
_x(4).narrow(0, _t(1), 2)
_x(4).tensor_split(_t([1]))
_x(4).tensor_split(torch.tensor([1]))
_x(4).take(torch.tensor([1]))
_x(2, 2).diagonal_scatter(_h(2))
torch.meshgrid(_x(2), _h(2), indexing="ij")
torch.broadcast_tensors(_x(2), _h(1))
torch.complex(_x(2), _h(2))
torch.polar(_x(2), _h())
torch.cross(_x(3), _h(3), dim=0)
torch.block_diag(_x(1, 1), _h(1, 1))
nn.utils.rnn.pad_sequence([_x(2), _h(1)])
torch.distributions.Normal(_x(2), 1.0).log_prob(_x(2))
_form(torch.distributions.Dirichlet(_x(3).abs() + 1).rsample())
_form(torch.distributions.Categorical(logits=_x(3, dtype=float16)).sample((2,)))
_form(torch.poisson(_x(3).abs()))
_form(torch.binomial(_x(3).abs().ceil(), _x(3).sigmoid()))
_form(nn.init.orthogonal_(torch.empty(3, 4, device="cuda")))
_form(nn.init.trunc_normal_(torch.empty(3, dtype=bfloat16, device="cuda")))
torch.randperm(5000, dtype=float16, device="cuda")
torch.empty(2, device="meta").to("cuda")
nn.Linear(2, 2, device="meta").to_empty(device="cuda").weight.is_cuda
(torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32)
(torch.backends.cudnn.enabled, torch.backends.cudnn.benchmark, torch.version.hip)
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
(torch.backends.cuda.flash_sdp_enabled(), torch.backends.cuda.is_flash_attention_available())
str(torch.backends.cuda.preferred_blas_library())
str(torch.backends.cuda.preferred_linalg_library())
(cuda.is_tf32_supported(), cuda.has_half, cuda.is_initialized() in (True, False))
cuda.get_device_capability(_x(1).device) >= (7, 0)
cuda.get_device_capability("cpu")
cuda.get_device_properties("cuda").multi_processor_count > 0
cuda.get_device_properties().total_memory == cuda.mem_get_info()[1]
len(cuda.get_arch_list()) > 0
cuda.can_device_access_peer(0, 0)
cuda.device_of(_x(1)).idx
cuda.synchronize("cpu")
cuda.Stream.priority_range()[0]
cuda.current_stream().query() in (True, False)
cuda.Event(blocking=True).synchronize()
cuda.Event().cuda_event
cuda.stream(None).__enter__()
cuda.get_sync_debug_mode()
cuda.max_memory_reserved() >= 0
cuda.reset_max_memory_allocated()
cuda.caching_allocator_delete(cuda.caching_allocator_alloc(512))
cuda.memory._set_allocator_settings("expandable_segments:False")
cuda.host_memory_stats() is not None
len(cuda.get_rng_state_all())
cuda.default_generators[0].get_offset() % 4
cuda.cudart().cudaProfilerStop() is not None
cuda.profiler.stop()
cuda.amp.autocast().fast_dtype
torch.get_autocast_dtype("cuda")
torch._assert_async(_t(1))
torch._foreach_norm([_x(3), _x(2, dtype=float16)])
torch._foreach_copy_([_x(3)], [_h(3)]) and None
torch.special.modified_bessel_i0(_x(2))
torch.special.zeta(_x(2).abs() + 2, 1)
torch.jit.script(nn.Linear(2, 2).cuda())(_x(2)).is_cuda
torch.jit.trace(torch.relu, _x(2))(_x(2))
torch.quantize_per_tensor(_x(2), 0.1, 0, torch.qint8).dequantize()
torch.fake_quantize_per_tensor_affine(_x(4), 0.1, 0, -128, 127)
torch.view_as_real(torch.view_as_complex(_x(2, 2, dtype=float16)) * 2)
torch.view_as_complex(_x(2, 2, dtype=bfloat16))


def default_type_is_cuda():
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    try:
        return torch.ones(2)
    finally:
        torch.set_default_tensor_type("torch.FloatTensor")


def shuffling_under_a_default_device():
    with torch.device("cuda"):
        return len(list(torch.utils.data.DataLoader(range(4), shuffle=True)))


def forked_generator():
    before = cuda.get_rng_state()
    with torch.random.fork_rng():
        torch.randn(3, device="cuda")
    return torch.equal(before, cuda.get_rng_state())


def offset_of_a_generator():
    generator = torch.Generator("cuda").manual_seed(1)
    first = torch.rand(4, device="cuda", generator=generator)
    moved = generator.get_offset() > 0
    generator.set_offset(0)
    return moved, torch.equal(first, torch.rand(4, device="cuda", generator=generator))


def a_seed_gives_other_numbers_on_each_side():
    torch.manual_seed(0)
    return torch.equal(torch.rand(4), torch.rand(4, device="cuda").cpu())


def sync_debug_mode_raises():
    x = _x(2)
    cuda.set_sync_debug_mode("error")
    try:
        return x.sum().item()
    finally:
        cuda.set_sync_debug_mode(0)


def profiled():
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        _x(2).sin()
    return "aten::sin" in profile.key_averages().table(sort_by="cuda_time_total")


def timed_by_the_benchmark_module():
    from torch.utils.benchmark import Timer

    return Timer("x + 1", globals={"x": _x(2)}).timeit(2).mean > 0


def flops_are_counted():
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        F.scaled_dot_product_attention(*[_x(1, 1, 8, 8, dtype=float16)] * 3)
    return counter.get_total_flops()


def saved_on_the_host():
    x = _x(3).requires_grad_()
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        y = (x * x).sum()
    return torch.autograd.grad(y, x)


def custom_function_under_autocast():
    class Twice(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=float32)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(ctx, grad):
            return grad @ grad

    x = _x(2, 2, dtype=float16).requires_grad_()
    with torch.autocast("cuda"):
        y = Twice.apply(x)
    return y, torch.autograd.grad(y.sum(), x)


def backward_returns_a_host_gradient():
    class Wrong(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad.cpu())

    Wrong.apply(_x(2).requires_grad_()).sum().backward()


def optimiser_made_before_the_move():
    layer = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(_h(2)).sum().backward()
    optimizer.step()
    layer.cuda()(_x(2)).sum().backward()
    optimizer.step()


def optimiser_state_is_loaded():
    layer = nn.Linear(2, 2).cuda()
    optimizer = torch.optim.AdamW(layer.parameters(), fused=True)
    layer(_x(2)).sum().backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"))
    optimizer.step()
    return optimizer.state[layer.bias]["step"]


def scaler_with_half_parameters():
    layer, scaler = nn.Linear(2, 2).cuda().half(), torch.amp.GradScaler()
    scaler.scale(layer(_x(2, dtype=float16)).sum()).backward()
    scaler.step(torch.optim.SGD(layer.parameters()))


def scaler_with_bfloat16_parameters():
    layer, scaler = nn.Linear(2, 2).cuda().bfloat16(), torch.amp.GradScaler()
    scaler.scale(layer(_x(2, dtype=bfloat16)).sum()).backward()
    scaler.step(torch.optim.SGD(layer.parameters()))


def recurrent_backward_in_eval_mode():
    nn.LSTM(2, 2).cuda().eval()(_x(2, 1, 2))[0].sum().backward()


def recurrent_second_derivative():
    x = _x(2, 1, 2).requires_grad_()
    (grad,) = torch.autograd.grad(nn.GRU(2, 2).cuda()(x)[0].sum(), x, create_graph=True)
    grad.sum().backward()


def attention_second_derivative():
    x = _x(1, 1, 8, 8).requires_grad_()
    (grad,) = torch.autograd.grad(
        F.scaled_dot_product_attention(x, x, x).sum(), x, create_graph=True
    )
    grad.sum().backward()


def loaded_by_memory_map():
    with tempfile.TemporaryDirectory() as folder:
        torch.save(_x(3), path := os.path.join(folder, "x.pt"))
        return torch.load(path, mmap=True)


def model_is_copied():
    return copy.deepcopy(nn.LSTM(2, 2).cuda()).weight_hh_l0.is_cuda


def stream_of_another_thread():
    seen = []
    with cuda.stream(cuda.Stream()):
        thread = threading.Thread(target=lambda: seen.append(cuda.current_stream().cuda_stream))
        thread.start()
        thread.join()
    return seen


def copy_to_the_host_without_waiting():
    host = _x(3).to("cpu", non_blocking=True)
    cuda.synchronize()
    return host.is_pinned(), host


def overlapping_copy():
    x = _x(6)
    x[1:] = x[:-1]
    return x


def mixed_data_assignment():
    x = nn.Parameter(_h(2))
    x.data = _x(2)
    return x.data


def anomaly_mode():
    with torch.autograd.detect_anomaly():
        (_t([0.0]).requires_grad_().sqrt() * 0).sum().backward()


def flex_attention_in_eager_mode():
    from torch.nn.attention.flex_attention import flex_attention

    return flex_attention(*[_x(1, 1, 16, 16)] * 3)


def synchronised_batch_norm():
    return nn.SyncBatchNorm(2).cuda()(_x(3, 2))


def scaled_product():
    a, one = _x(16, 16).to(E4), _t(1.0)
    return torch._scaled_mm(a, a.T, one, one, out_dtype=bfloat16)
