"""The types that operations take and give, under autocast too, and casts."""

import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float32, float64, int8, int16, int32, int64, uint8

INF, NAN = float("inf"), float("nan")


def _x(dtype, *shape):
    shape = shape or (4, 4)
    return (torch.arange(torch.Size(shape).numel()).reshape(shape) % 5 + 1).to(dtype).cuda()


def _odd(dtype):
    return torch.tensor([NAN, INF, -INF, 3e9, -3e9, 1e19, 300.7, -1.5, 70000]).to(dtype).cuda()


def _autocast(function, dtype=float16, given=None):
    with torch.autocast("cuda", dtype):
        return function(_x(given or dtype))


_x(int64) @ _x(int64)
_x(int32) @ _x(int32, 4)
_x(int64, 4) @ _x(int64, 4)
_x(int8, 2, 2, 2) @ _x(int8, 2, 2, 2)
_x(float16) @ _x(float32)
_x(float16) @ _x(bfloat16)
_x(float64) @ _x(float32)
_x(torch.complex64) @ _x(torch.complex64)
torch.outer(_x(int64, 3), _x(int64, 3))
torch.mm(_x(float16), _x(float16), out_dtype=float32)
torch.bmm(_x(bfloat16, 1, 2, 2), _x(bfloat16, 1, 2, 2), out_dtype=float32)
torch.addmm(_x(float32), _x(float16), _x(float16), out_dtype=float32)
torch.mm(_x(float16), _x(float16), out=_x(float32))
torch._int_mm(_x(int8, 32, 8), _x(int8, 8, 8))
torch._int_mm(_x(int8, 4, 8), _x(int8, 8, 8))
F.linear(_x(float16), _x(float16), _x(float32, 4))
F.conv1d(_x(int64, 1, 1, 4), _x(int64, 1, 1, 2))
F.conv1d(_x(float16, 1, 1, 4), _x(float32, 1, 1, 2))
F.max_pool2d(_x(int64, 1, 4, 4), 2)
F.avg_pool2d(_x(int64, 1, 4, 4), 2)
F.avg_pool3d(_x(float16, 1, 2, 2, 2), 2)
F.interpolate(_x(uint8, 1, 1, 2, 2), scale_factor=2, mode="bilinear")
F.interpolate(_x(uint8, 1, 1, 2, 2), scale_factor=2)
F.layer_norm(_x(float16), (4,), _x(float32, 4), _x(float32, 4))
F.layer_norm(_x(float32), (4,), _x(float16, 4))
F.group_norm(_x(float16), 2, _x(float32, 4), _x(float32, 4))
F.batch_norm(_x(float16), _x(float32, 4), _x(float32, 4), _x(float32, 4), training=True)
F.rms_norm(_x(bfloat16), (4,), _x(bfloat16, 4))
F.rms_norm(_x(bfloat16), (4,), _x(float32, 4))
torch.native_layer_norm(_x(float16), (4,), None, None, 1e-5)
torch.native_batch_norm(_x(bfloat16), None, None, None, None, True, 0.1, 1e-5)
F.softmax(_x(float16), 1, dtype=float32)
F.log_softmax(_x(float16), 0, dtype=float32)
F.softmax(_x(int64), 1)
F.cross_entropy(_x(float32), _x(int32, 4) - 1)
_x(float16).sum(dtype=float32)
_x(float16).norm(dtype=float32)
_x(float16).cumsum(0, dtype=float32)
_x(bfloat16).var(0)
torch.linalg.inv(_x(float16))
torch.fft.rfft(_x(float16))
torch.fft.irfft(torch.fft.rfft(_x(float16)))
torch.fft.rfft(_x(float16, 6))
torch.fft.rfft(_x(bfloat16))
torch.histc(_x(int64), 4)
torch.histc(_x(float16), 4)
torch.histogram(_x(float32), 4)
_x(torch.bool).sort()[0]
_x(float16) * 1e-3 + 0.1
(_x(float16) - 60000) + 100000.0
_x(float16) * torch.tensor(1e5) / torch.tensor(1e5)
_x(float16) / 1e5
_x(float16) + _x(bfloat16)
_x(float16) + torch.tensor(1.0, dtype=float64).cuda()
_x(int32) / 2
_x(int32) // 0
_x(int32) % 0
_x(int32).add_(0.5)
_x(float32).to(torch.float8_e4m3fn).float()
_x(float32).to(torch.float8_e5m2) + 1
_odd(float32).to(int64)
_odd(float32).to(int32)
_odd(float32).to(int16)
_odd(float32).to(int8)
_odd(float32).to(uint8)
_odd(float32).to(torch.bool)
_odd(float64).to(int64)
_odd(float64).to(int32)
_odd(float16).to(int32)
_odd(bfloat16).to(int64)
_odd(float32).to(float16)
_odd(float32).to("cpu", int32)
_odd(float32).cpu().to("cuda", int32)
_x(float32).type()
_x(float32).type(torch.cuda.HalfTensor)
_x(float32).type("torch.LongTensor")
torch.cuda.FloatTensor([1, 2])
isinstance(_x(int64), torch.cuda.LongTensor)
isinstance(_x(int64), torch.LongTensor)
_autocast(lambda x: x @ x, given=float32)
_autocast(lambda x: x @ x, bfloat16, float16)
_autocast(lambda x: x @ x, given=float64)
_autocast(lambda x: x.cpu() @ x.cpu(), given=float32)
_autocast(lambda x: F.conv1d(x[None], x[..., None]), given=float32)
_autocast(lambda x: torch.einsum("ij,jk", x, x), given=float32)
_autocast(lambda x: x.softmax(1))
_autocast(lambda x: x.log_softmax(1), bfloat16)
_autocast(lambda x: F.layer_norm(x, (4,)))
_autocast(lambda x: F.group_norm(x, 2))
_autocast(lambda x: (x.exp(), x**2, x.rsqrt(), x.log(), F.softplus(x)))
_autocast(lambda x: (x.sum(), x.cumsum(0), x.prod(0), x.norm(), x.mean()))
_autocast(lambda x: (x.relu(), F.gelu(x), x.tanh(), x + x))
_autocast(lambda x: torch.addcmul(x, x, x.float()))
_autocast(lambda x: F.mse_loss(x, x * 2))
_autocast(lambda x: F.cross_entropy(x, x.argmax(1)))
_autocast(lambda x: F.binary_cross_entropy(x.sigmoid(), x.sigmoid()))
_autocast(lambda x: F.interpolate(x[None], scale_factor=2))
