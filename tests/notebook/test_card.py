from html.parser import HTMLParser

from gpulib.faults import Access, Fault, Line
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
