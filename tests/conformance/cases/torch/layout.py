"""Strides, views, `out=`, storages, and sparse and nested tensors."""

import torch
import torch.nn.functional as F


def _x(*shape):
    return (torch.arange(torch.Size(shape).numel()).reshape(shape) % 7 / 7).cuda()


def _last(*shape):
    return _x(*shape).contiguous(memory_format=torch.channels_last)


def _heads(dtype, width=8):
    return _x(2, 2, 4, width).to(dtype)


_x(2, 3).T + 1
_x(2, 3).T.clone()
_x(2, 3).T.cpu()
_x(2, 3).T.half()
_x(2, 3).T.softmax(0)
_x(2, 3).T.view(6)
_x(2, 3).T.sort(0)[0]
_x(2, 3).T.cumsum(0)
_x(2, 3).T[[0, 2]]
_x(2, 3).nonzero()
_x(6).unfold(0, 3, 2)
_x(6).view(torch.int32)
_x(6).as_strided((4, 4), (4, 1))
_x(1).expand(3).add_(1)
_x(2, 3).T @ _x(2, 3)
torch.view_as_complex(_x(3, 2)).conj() * 2
torch.view_as_complex(_x(3, 2)).conj().cpu()
torch.view_as_complex(_x(3, 2)).conj().imag + 0
torch.view_as_complex(_x(2, 2, 2)).mH @ torch.view_as_complex(_x(2, 2, 2))
torch.cat([_last(1, 2, 2, 2)] * 2)
F.conv2d(_last(2, 2, 3, 3), _x(2, 2, 2, 2).round()).round(decimals=1)
F.max_pool2d(_last(1, 2, 4, 4), 2)
F.batch_norm(_last(2, 2, 2, 2), None, None, training=True)
F.layer_norm(_x(2, 3).T, (2,))
F.interpolate(_last(1, 4, 2, 2), scale_factor=2)
F.scaled_dot_product_attention(*[_heads(torch.float32)] * 3)
F.scaled_dot_product_attention(*[_heads(torch.float32, 3)] * 3)
F.scaled_dot_product_attention(*[_heads(torch.float64)] * 3)
F.scaled_dot_product_attention(*[_heads(torch.float16)] * 3, is_causal=True)
F.scaled_dot_product_attention(*[_heads(torch.float16).transpose(1, 2)] * 3)
torch.add(_x(3), 1, out=_x(0))
torch.cat([_x(3), _x(2)], out=_x(0))
torch.max(_x(2, 3), 1, out=(_x(0), _x(0).long()))
torch.sum(_x(2, 3).half(), 0, out=_x(0).half())
_x(4).resize_(2, 3)[0]
_x(0).set_(_x(6).untyped_storage(), 2, (2, 2))
_x(3).set_()
_x(6)[2:].untyped_storage().nbytes()
_x(3).untyped_storage().device
_x(3).untyped_storage().cpu().tolist()
_x(3).untyped_storage().clone().tolist()
torch.UntypedStorage(8, device="cuda").fill_(1).tolist()
_x(0).data_ptr()
_x(5).data_ptr() % 256
_x(2, 3).to_sparse().to_dense()
_x(2, 3).to_sparse().values()
(_x(2, 3).to_sparse() * 2 + _x(2, 3).to_sparse()).coalesce().values()
_x(2, 3).to_sparse().cpu().cuda().to_dense()
torch.sparse.mm(_x(2, 3).to_sparse(), _x(3, 2))
_x(2, 3).to_sparse_csr() @ _x(3, 2)
torch.nested.nested_tensor([_x(2, 2), _x(1, 2)]).to_padded_tensor(0)
torch.nested.nested_tensor([_x(2, 2), _x(1, 2)], layout=torch.jagged).sin().values()


def overlapping_operands():
    x = _x(6)
    return x[1:].add_(x[:-1])


def overlapping_copy():
    x = _x(6)
    return x[1:].copy_(x[:-1])


def a_view_follows_its_grown_storage():
    x = _x(2)
    view = x[:]
    x.resize_(1000).fill_(3)
    return view


def storage_freed_and_grown():
    x = _x(4)
    x.untyped_storage().resize_(0)
    freed = x.untyped_storage().nbytes()
    x.untyped_storage().resize_(16)
    return freed, x.fill_(1)


def addresses_agree():
    x = _x(6)[2:]
    shared = x.__cuda_array_interface__["data"][0]
    return x.data_ptr() - x.untyped_storage().data_ptr(), shared == x.data_ptr()


def shared_by_dlpack():
    x = _x(6)
    torch.from_dlpack(x[1::2]).zero_()
    return x, [int(number) for number in x.__dlpack_device__()]


def versions_count_writes():
    x = _x(3)
    x.add_(1).copy_(x * 2)
    return x._version
