"""Finding the user's line for a launch."""

import threading
import weakref

from gpulib.watch.launches import launch_site


class Tensor:
    pass


def test_a_launch_from_a_library_s_thread_keeps_none_of_the_program_s_variables():
    def step():
        tensor, thread = Tensor(), threading.Thread(target=launch_site)
        thread.start()
        thread.join()
        return weakref.ref(tensor)

    assert step()() is None
