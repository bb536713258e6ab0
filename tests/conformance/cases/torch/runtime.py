"""Devices, streams, events and memory figures."""

import gc

import torch
from torch import cuda


def _bytes(count):
    return torch.empty(count, dtype=torch.uint8, device="cuda")


def _growth(function):
    """By how much the memory in use has grown after a call, and at its peak."""
    x = torch.ones(1024, 256, device="cuda")
    gc.collect()
    cuda.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    _kept = function(x)
    return cuda.memory_allocated() - before, cuda.max_memory_allocated() - before


def _recorded(event):
    event.record()
    event.synchronize()
    return event


(cuda.is_available(), cuda.current_device(), torch.backends.cuda.is_built())
(cuda.is_bf16_supported(), cuda.get_device_properties(0).warp_size)
cuda.get_device_properties(7)
cuda.set_device(7)
cuda.device(-1).__enter__()
(torch.accelerator.current_accelerator(), torch.accelerator.current_device_index())
torch.accelerator.synchronize()
torch.get_device_module().__name__
(cuda.current_stream() == cuda.default_stream(), cuda.default_stream().cuda_stream)
(cuda.Stream() == cuda.Stream(), cuda.Stream().cuda_stream != 0, cuda.Stream().device)
cuda.Stream(priority=-1).priority
(isinstance(cuda.Stream(), torch.Stream), torch.Stream().device)
cuda.ExternalStream(cuda.Stream().cuda_stream).query()
cuda.Stream().wait_stream(cuda.current_stream())
cuda.Stream().record_event().synchronize()
_bytes(4).record_stream(cuda.Stream())
torch.ones(1).record_stream(cuda.Stream())
cuda.is_current_stream_capturing()
(cuda.Event().query(), _recorded(cuda.Event()).query())
_recorded(cuda.Event()).elapsed_time(_recorded(cuda.Event()))
cuda.Event(enable_timing=True).elapsed_time(cuda.Event(enable_timing=True))
_recorded(cuda.Event(True)).elapsed_time(_recorded(cuda.Event(True))) >= 0
_recorded(torch.Event(enable_timing=True)).elapsed_time(_recorded(torch.Event())) >= 0
_growth(lambda x: _bytes(0))
_growth(lambda x: _bytes(1))
_growth(lambda x: _bytes(513))
_growth(lambda x: x + 1)
_growth(lambda x: x.add_(1))
_growth(lambda x: x.T[1:])
_growth(lambda x: (x + 1) * 2)
_growth(lambda x: x.half())
_growth(lambda x: x.half().softmax(1))
_growth(lambda x: x.cpu())
_growth(lambda x: x.cpu().pin_memory())
_growth(lambda x: torch.mul(x, 2, out=x))
_growth(lambda x: x.untyped_storage().resize_(0))
_bytes(1 << 42)
_bytes(1).expand(1 << 42) + 1
cuda.set_per_process_memory_fraction(1.5)
cuda.memory_reserved() >= cuda.memory_allocated()
cuda.memory_stats()["allocated_bytes.all.current"] == cuda.memory_allocated()
torch.accelerator.memory_allocated() == cuda.memory_allocated()
"Allocated memory" in cuda.memory_summary()


def current_stream_follows_with():
    stream = cuda.Stream()
    with cuda.stream(stream):
        inside = cuda.current_stream() == stream, torch.accelerator.current_stream().stream_id
    return inside[0], inside[1] == stream.stream_id, cuda.current_stream() == stream


def backward_runs_in_the_forward_stream():
    stream, seen = cuda.Stream(), []
    x = torch.ones(2, device="cuda", requires_grad=True)
    with cuda.stream(stream):
        y = x * 2
    y.register_hook(lambda grad: seen.append(cuda.current_stream() == stream))
    y.sum().backward()
    return seen


def memory_fraction_is_a_limit():
    cuda.empty_cache()
    cuda.set_per_process_memory_fraction((cuda.memory_reserved() + 2**26) / cuda.mem_get_info()[1])
    try:
        _bytes(2**25)
        _bytes(2**27)
    finally:
        cuda.set_per_process_memory_fraction(1.0)


def the_cache_keeps_what_was_freed():
    cuda.empty_cache()
    before = cuda.memory_reserved()
    _bytes(2**26)
    cached = cuda.memory_reserved() - before
    cuda.empty_cache()
    return cached, cuda.memory_reserved() - before


def nvtx_ranges():
    with cuda.nvtx.range("step"):
        cuda.nvtx.mark("here")
