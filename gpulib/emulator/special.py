"""The special registers: what a thread knows of its place in the launch.

Each is a function of a warp, in machine code.
"""

from typing import Any

from gpulib.emulator.engine.machine import Launch, Warp
from gpulib.emulator.engine.table import Supplier
from gpulib.emulator.values import I32


def _launch(warp: Warp) -> Any:
    return Launch.at(warp.m.launch)


def _block(warp: Warp, axis: int) -> Any:
    return warp.m.block_index[3 * warp.row + axis]


def _grid(warp: Warp, axis: int) -> Any:
    return getattr(_launch(warp), f"grid_{'xyz'[axis]}")


def _cluster(warp: Warp, axis: int) -> Any:
    return getattr(_launch(warp), f"cluster_{'xyz'[axis]}")


def _cluster_size(warp: Warp) -> Any:
    return _cluster(warp, 0) * _cluster(warp, 1) * _cluster(warp, 2)


def _axis(axis: int) -> dict[str, Supplier]:
    def thread(warp: Warp) -> Any:
        m = warp.m
        return warp.lanes_from(
            m.thread_index + 4 * (32 * m.block_warps * axis + warp.first_thread), I32
        )

    name = "xyz"[axis]
    return {
        f"%tid.{name}": thread,
        f"%ntid.{name}": lambda warp: warp.m.block_size[axis],
        f"%ctaid.{name}": lambda warp: _block(warp, axis),
        f"%cluster_nctaid.{name}": lambda warp: _cluster(warp, axis),
        f"%cluster_ctaid.{name}": lambda warp: _block(warp, axis) % _cluster(warp, axis),
        f"%clusterid.{name}": lambda warp: _block(warp, axis) // _cluster(warp, axis),
        f"%nclusterid.{name}": lambda warp: _grid(warp, axis) // _cluster(warp, axis),
        f"%nctaid.{name}": lambda warp: _grid(warp, axis),
    }


SPECIAL_REGISTERS: dict[str, Supplier] = {
    **_axis(0),
    **_axis(1),
    **_axis(2),
    "%cluster_nctarank": _cluster_size,
    "%cluster_ctarank": lambda warp: warp.row % _cluster_size(warp),
    "%is_explicit_cluster": lambda warp: _cluster_size(warp) > 1,
    "WARP_SZ": lambda warp: 32,
    "%laneid": lambda warp: warp.lane,
    "%warpid": lambda warp: warp.first_thread >> 5,
    "%nwarpid": lambda warp: 64,
    "%smid": lambda warp: 0,
    "%gridid": lambda warp: 0,
    "%nsmid": lambda warp: 1,
    "%lanemask_eq": lambda warp: 1 << warp.lane,
    "%lanemask_lt": lambda warp: ~(-1 << warp.lane),
    "%lanemask_le": lambda warp: ~(-2 << warp.lane),
    "%lanemask_ge": lambda warp: -1 << warp.lane,
    "%lanemask_gt": lambda warp: -2 << warp.lane,
    "%envreg1": lambda warp: _launch(warp).workspace >> 32,
    "%envreg2": lambda warp: _launch(warp).workspace,
    "%dynamic_smem_size": lambda warp: _launch(warp).dynamic_shared,
    "%total_smem_size": lambda warp: _launch(warp).total_shared,
}


def present(warp: Warp) -> Any:
    """The lanes of the warp that are running, as bits."""
    return warp.mask


def absent(warp: Warp) -> Any:
    """Those that are elsewhere, and have not ended."""
    return warp.m.living[warp.number] ^ warp.mask
