from html.parser import HTMLParser

from gpulib.faults import Access, Fault, Line, Pointer
from gpulib.notebook.card import card

HOSTILE = '<img src=x onerror="alert(1)">&amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.marks = set(), "", {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        if "title" in attributes:
            self.marks[attributes["title"]] = float(
                attributes["style"].split("left:")[1].split("%")[0]
            )

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text():
    line = Line(HOSTILE, 1, HOSTILE)
    fault = Fault(
        "crash", HOSTILE, None, HOSTILE, line, line, Line("b", 2, HOSTILE),
        argument=HOSTILE, access=Access(4, 4, (4,)), source=HOSTILE, stderr=f"{HOSTILE}\n" * 5,
    )  # fmt: skip
    page = Page(card(fault, HOSTILE))
    assert "img" not in page.tags
    assert page.text.count(HOSTILE) == 14


def test_both_lines_of_a_race_are_marked():
    source = "\n".join(f"line{number};" for number in range(1, 41))
    lines = {"cuda_line": Line("k.cu", 30, "line30;"), "other_line": Line("k.cu", 2, "line2;")}
    text = Page(card(Fault("race", "", source=source, **lines))).text
    assert [row.split()[-1] for row in text.splitlines() if row.lstrip().startswith(">")] == [
        "line2;",
        "line30;",
    ]
    assert "line29;" in text and "line15;" not in text


def test_misses_are_drawn_on_their_side_of_the_buffer():
    fault = Fault("illegal_address", "", access=Access(400, 4, (400, 404, -4, 1 << 40)))
    marks = Page(card(fault)).marks
    assert 0 < marks["byte -4"] < 27 and 73 < marks["byte 400"] < marks["byte 404"]
    assert marks["byte 404"] < marks[f"byte {1 << 40}"] < 99.2


def test_an_exception_shows_the_cells_that_called_it_and_no_path():
    trace = """Traceback (most recent call last):
  cell 3, line 2, in <module>
    outer()
  cell 1, line 5, in outer
    inner()
  File "/somewhere/library.py", line 9, in inner
    raise KeyError
KeyError
"""
    fault = Fault("exception", "KeyError", python_line=Line("cell 1", 5, "inner()"), stderr=trace)
    assert " ".join(Page(card(fault, "cpu")).text.split()) == (
        "exception emulator KeyError raised at cell 1, line 5 inner() "
        "called at cell 3, line 2 outer()"
    )


def words(html):
    return " ".join(Page(html).text.split())


def test_a_race_names_both_threads_with_their_lines():
    here, other = Line("k.cu", 2, "x[i] += 1;"), Line("add.cuh", 7, "*p = 0;")
    fault = Fault(
        "race", "", kernel="k", cuda_line=here, other_line=other, source="\nx[i] += 1;",
        block=(1, 0, 0), thread=(0, 0, 0), other_block=(0, 2, 0), other_thread=(5, 0, 0),
    )  # fmt: skip
    assert words(card(fault)).endswith(
        "this access block 1, thread 0, k.cu:2 x[i] += 1; "
        "the other block (0, 2, 0), thread 5, add.cuh:7 *p = 0;"
    )


def test_variables_and_both_stacks_come_innermost_first():
    device = (Line("k.cu", 9, "outer(i);"), Line("k.cu", 5, "inner(i);"), Line("k.cu", 1, "x[i];"))
    python = tuple(Line("cell 2", number, f"call{number}()") for number in range(1, 7))
    fault = Fault(
        "illegal_address", "", kernel="k", cuda_line=device[-1], cuda_stack=device,
        python_line=python[-1], python_stack=python,
        variables={"x": Pointer(64, "&x[0]"), "row": 4242, HOSTILE: {"a": 0.5}},
    )  # fmt: skip
    text = words(card(fault))
    assert f"x = &x[0] row = 4242 {HOSTILE} = {{a = 0.5}}" in text
    calls = ["inner(i)", "outer(i)", "call6", "call5", "call4", "call3", "2 more", "call2", "call1"]
    assert sorted(calls, key=text.index) == calls


def test_a_line_outside_the_source_is_shown_alone():
    fault = Fault("nan", "", cuda_line=Line("model.py", 2, "y = a / b"), source="one\ntwo\nthree")
    assert words(card(fault)) == "nan model.py > 2 y = a / b"


def test_a_warning_on_the_host_is_a_sentence_and_stopped_nothing():
    warning = Fault("uninitialized_read", "`y` is unwritten", python_line=Line("cell 2", 1, "f(y)"))
    html = card(warning, warning=True)
    assert words(html).endswith("y is unwritten found at cell 2, line 1 f(y)")
    assert "pre" not in Page(html).tags


def test_a_warning_says_that_it_is_one():
    assert words(card(Fault("race", "harmless"), warning=True)) == "warning: race harmless"
