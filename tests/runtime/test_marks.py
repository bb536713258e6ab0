"""The arithmetic of the launch marks, against a model of streams that write in their own time."""

import threading
from collections import defaultdict, deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulib.runtime.backends.marks import BUSY_STREAMS, PER_THREAD_STREAM, WORDS, Marks


class Streams:
    """Holds each stream's writes until `advance` lets them happen."""

    def __init__(self):
        self.values, self.pending, self.refuse = [0] * WORDS, defaultdict(deque), False

    def writer(self, stream, index):
        def write(value, flags):
            assert 0 <= value < 2**32
            if not self.refuse:
                self.pending[stream].append((index, value))
            return int(self.refuse)

        return write

    def advance(self, stream, writes):
        for _ in range(writes):
            index, value = self.pending[stream].popleft()
            self.values[index] = value


@pytest.mark.parametrize("first_number", [1, 2**31 - 4, 2**32 - 4])
@given(launches=st.lists(st.integers(10, 13), max_size=12), both=st.booleans(), data=st.data())
def test_the_suspects_are_the_launches_under_way(first_number, launches, both, data):
    gpu = Streams()
    marks = Marks(gpu, first_number)
    for launch, stream in enumerate(launches):
        if both:
            marks.begin(stream, launch)
            marks.end(stream)
        else:
            marks.follow(stream, launch)
    expected = []
    for stream in sorted(set(launches)):
        own = [launch for launch, other in enumerate(launches) if other == stream]
        writes = data.draw(st.integers(0, len(gpu.pending[stream])))
        gpu.advance(stream, writes)
        if not both:
            expected += own[writes : writes + 1]
        elif writes % 2:
            expected.append(own[writes // 2])
    assert marks.under_way() == sorted(expected)


def test_a_launch_that_could_not_be_marked_is_no_suspect():
    gpu = Streams()
    marks, gpu.refuse = Marks(gpu), True
    marks.follow(7, "unmarked")
    assert marks.under_way() == []


def test_a_launch_in_a_graph_is_a_suspect_in_each_replay():
    gpu = Streams()
    marks = Marks(gpu)
    for name in ("first", "second"):
        marks.begin(7, name, in_graph=True)
        marks.end(7)
    graph, seen = list(gpu.pending[7]), []
    for index, value in graph * 2:
        gpu.values[index] = value
        seen.append(marks.under_way())
    assert seen == [["first"], [], ["second"], []] * 2


def test_idle_streams_give_up_their_words_and_busy_ones_keep_them():
    gpu = Streams()
    marks = Marks(gpu)
    marks.follow(5, "stuck")
    for stream in range(10, 10 + 2 * BUSY_STREAMS):
        marks.follow(stream, "quick")
        gpu.advance(stream, 1)
    marks.follow(6, "last")
    assert marks.under_way() == ["stuck", "last"]
    assert not any(gpu.values[BUSY_STREAMS + 1 :])


def test_each_thread_has_a_default_stream_of_its_own():
    marks = Marks(Streams())
    marks.follow(PER_THREAD_STREAM, "main")
    thread = threading.Thread(target=marks.follow, args=(PER_THREAD_STREAM, "other"))
    thread.start()
    thread.join()
    assert marks.under_way() == ["main", "other"]
