"""Races between streams, and between a copy and the host.

The emulator runs each step to its end at once, so such a race never changes a result here. The
adapters therefore tell `order` what each step uses and who waits for whom, and it finds the pairs
that a GPU may run in either order. Until there is a second stream they tell it next to nothing:

    if order.is_following:
        order.step("add", stream, [Use(x_buffer, x), Use(y_buffer, y, writes=True)])

A false alarm is worse than a miss. So what cannot name its stream counts as a wait for everything:
`gpu.synchronize()`, and a launch of gpulib's own operations.

    following.py   `order`; start here. Its clocks are those of `runtime/clocks.py`
    uses.py        the bytes that a step uses, and each allocation's recent uses, and which race
    recorded.py    the same search in a GPU's journal
    observed.py    what a launch on a GPU has used
    copies.py      copies and fills by address
    downloads.py   copies to the host that arrive late
    words.py       the faults
"""

from gpulib.adapters.ordering.copies import copy_on, fill_on, uses_at
from gpulib.adapters.ordering.following import order
from gpulib.adapters.ordering.uses import Use

__all__ = ["Use", "copy_on", "fill_on", "order", "uses_at"]
