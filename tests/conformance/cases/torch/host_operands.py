"""Which operands may stay on the host, and which side a result is on."""

import copy
import io
import pickle

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def _x(*shape, dtype=torch.float32):
    return _host(*shape, dtype=dtype).cuda()


def _host(*shape, dtype=torch.float32):
    return torch.arange(1, 1 + torch.Size(shape).numel()).reshape(shape).to(dtype)


_x(3) + _host(3)
_host(3) + _x(3)
_x(3) + _host(1)
_x(3) + _host()
_host() - _x(3)
_host(3) * _x()
_host() * _x()
_x(3).add_(_host())
_host().add_(_x())
_host(3).add_(_x(3))
torch.add(_x(3), 1, out=_host(3))
torch.add(_host(3), 1, out=_x(3))
_x(3) < _host()
_x(3) == _host(3)
_x(3) ** _host()
_host() ** _x(3)
_x(3) % 2
2 % _x(3)
_x(3, dtype=torch.int32) & 2
_x(3, dtype=torch.int32) % 1.5
torch.maximum(_x(3), _host())
torch.atan2(_x(3), _host())
_x(3).clamp(min=_host())
_x(3).lerp(_x(3) * 2, _host())
_x(3).addcmul(_x(3), _host())
torch.where(_x(3) > 1, _x(3), _host())
torch.where(_host(3) > 1, _x(3), _x(3))
torch.where(_host() > 1, _x(3), _x(3))
_x(3).masked_fill(_host(3) > 1, 0)
_x(3).masked_fill(_x(3) > 1, _host())
_host(3).masked_fill(_host(3) > 1, _x())
_x(3).masked_select(_host(3) > 1)
_x(3).fill_(_host())
_host(3).fill_(_x())
_x(3)[torch.tensor([2, 0])]
_x(3)[_host(3) > 1]
_x(3)[[2, 0]]
_x(3)[np.array([2, 0])]
_host(3)[torch.tensor([1]).cuda()]
_host(3)[torch.tensor(1).cuda()]
_host(3)[_x(3) > 1]
_x(3).index_put_((torch.tensor([0, 1]),), _x(2) * 5)
_x(3).index_put_((torch.tensor([0, 1]).cuda(),), _host(2))
_x(3).index_put_((torch.tensor([0, 1]).cuda(),), _host())
_x(3).index_put_((torch.tensor([0, 0]),), _x(2), accumulate=True)
_x(3).index_select(0, torch.tensor([1]))
_x(3).gather(0, torch.tensor([1]))
_x(3).scatter(0, torch.tensor([1]), 0.0)
_x(3).index_add(0, torch.tensor([1]), _x(1))
_x(3).repeat_interleave(torch.tensor([1, 2, 1]))
torch.cat([_x(3), _host(3)])
torch.cat([_x(3), _host(0)])
torch.stack([_x(), _host()])
_x(2, 3) @ _host(3, 2)
_x(3) @ _host(3)
torch.equal(_x(3), _host(3))
torch.allclose(_x(3), _host(3))
torch.searchsorted(_x(3), _host(2))
torch.isin(_x(3), _host(2))
nn.Linear(3, 2)(_x(4, 3))
nn.Linear(3, 2).cuda()(_host(4, 3))
nn.Conv1d(2, 2, 1)(_x(1, 2, 3))
nn.Conv1d(2, 2, 1).cuda()(_host(1, 2, 3))
nn.LayerNorm(3)(_x(2, 3))
nn.BatchNorm1d(3)(_x(2, 3))
nn.Embedding(4, 2).cuda()(torch.tensor([1]))
nn.Embedding(4, 2)(torch.tensor([1]).cuda())
nn.LSTM(3, 2)(_x(2, 1, 3))
F.cross_entropy(_x(2, 3), torch.tensor([0, 1]))
F.mse_loss(_x(3), _host(3))
F.scaled_dot_product_attention(*[_x(1, 1, 8, 8)] * 3, attn_mask=_host(8, 8))
_x(3).numpy()
np.asarray(_x(3))
_x(3).numpy(force=True)
_x(3).tolist()
repr(_x(3))
f"{_x():.2f}"
torch.tensor([_x(3).sum(), _x(3).sum()])
torch.tensor(_x(3))
torch.as_tensor(np.arange(3), device="cuda")
torch.as_tensor(_x(3), device="cpu")
torch.zeros_like(_x(3), device="cpu")
_x(3).new_tensor([1, 2])
_host(3).type_as(_x(3, dtype=torch.float16))
_host(3).to(0)
_host(3).copy_(_x(1))
_x(3).copy_(_host(3, dtype=torch.int64))
_host(3).pin_memory().is_pinned()
_host(3).pin_memory()[1:].is_pinned()
_host(3).is_pinned()
torch.zeros(3, pin_memory=True).cuda(non_blocking=True)
_x(3).pin_memory()
torch.zeros(3, device="cuda", pin_memory=True)
torch.zeros(3, device="cuda:7")
copy.deepcopy(_x(2, 3).T)
pickle.loads(pickle.dumps(_x(2, 3)[1]))
torch._foreach_add([_x(2), _host(2)], 1)
torch._foreach_add([_x(2)], [_host(2)])
torch._foreach_mul([_x(2)], _host())


def assigning_a_slice_copies():
    x = _x(4)
    x[:2] = _host(2) * 10
    return x


def packed_sequence():
    packed = nn.utils.rnn.pack_padded_sequence(_x(3, 2, 1), torch.tensor([3, 2]))
    return packed.data, packed.batch_sizes, nn.utils.rnn.pad_packed_sequence(packed)


def lengths_on_the_device():
    return nn.utils.rnn.pack_padded_sequence(_x(3, 2, 1), torch.tensor([3, 2]).cuda())


def gradient_of_a_host_leaf():
    leaf = _host(3).requires_grad_()
    return torch.autograd.grad((leaf.cuda() ** 2).sum(), leaf)


def gradient_of_a_host_scalar():
    leaf = _host().requires_grad_()
    (_x(3) * leaf).sum().backward()
    return leaf.grad


def gradient_on_the_other_side():
    _x(3).requires_grad_().grad = _host(3)


def saved_and_loaded():
    file, x = io.BytesIO(), _x(4)
    torch.save({"all": x, "part": x[2:]}, file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    loaded["part"].zero_()
    return loaded, torch.load(io.BytesIO(file.getvalue()), map_location="cpu")


def default_device():
    with torch.device("cuda"):
        return torch.ones(2), torch.tensor([1]), nn.Linear(2, 2).weight.is_cuda
