"""The functions of CUDA's device runtime that Numba's `grid.sync()` calls, written in PTX.

One thread of each block adds to a counter, so that together they flip its top bit, and waits for
that. The handle is the address of the launch's workspace, as in `cooperative_groups.h`.
"""

GRID_SYNC_NAMES = frozenset({"cudaCGGetIntrinsicHandle", "cudaCGSynchronize"})

GRID_SYNC = """
.func (.param .b64 handle) cudaCGGetIntrinsicHandle(.param .b32 scope) {
  .reg .b32 %low, %high;
  .reg .b64 %address;
  mov.u32 %high, %envreg1;
  mov.u32 %low, %envreg2;
  mov.b64 %address, {%low, %high};
  st.param.b64 [handle], %address;
  ret;
}

.func (.param .b32 status) cudaCGSynchronize(.param .b64 handle, .param .b32 flags) {
  .reg .b32 %thread, %block, %blocks, %part, %step, %before, %now;
  .reg .b64 %address;
  .reg .pred %test;
  ld.param.b64 %address, [handle];
  setp.eq.u64 %test, %address, 0;
  @%test trap;
  barrier.sync 0;
  mov.u32 %thread, %tid.x;
  or.b32 %thread, %thread, %tid.y;
  or.b32 %thread, %thread, %tid.z;
  setp.ne.u32 %test, %thread, 0;
  @%test bra DONE;
  mov.u32 %block, %ctaid.x;
  or.b32 %block, %block, %ctaid.y;
  or.b32 %block, %block, %ctaid.z;
  mul.lo.u32 %blocks, %nctaid.x, %nctaid.y;
  mul.lo.u32 %blocks, %blocks, %nctaid.z;
  sub.u32 %part, 0x80000001, %blocks;
  setp.eq.u32 %test, %block, 0;
  selp.u32 %step, %part, 1, %test;
  atom.add.release.gpu.u32 %before, [%address+4], %step;
WAIT:
  ld.acquire.gpu.u32 %now, [%address+4];
  xor.b32 %now, %now, %before;
  setp.ge.s32 %test, %now, 0;
  @%test bra WAIT;
DONE:
  barrier.sync 0;
  st.param.b32 [status], 0;
  ret;
}
"""
