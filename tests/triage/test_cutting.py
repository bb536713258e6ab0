"""The program shrinker, on plain Python that runs in this process."""

import builtins
import sys
import traceback
from textwrap import dedent

import numpy as np
import pytest

from gpulib.triage.shrink import dependence
from gpulib.triage.shrink.cutting import Cutter, cut_unconnected
from gpulib.triage.shrink.inputs import VALUES, StatementInputs, Substitution, instrumented
from gpulib.triage.shrink.outline import STOP, Outline


def run(text, ran=None):
    """The error that `text` ends in, as its type and its lines, innermost first. None if none."""

    def trace(frame, event, _):
        if frame.f_code.co_filename != "main.py":
            return None
        if event == "line":
            ran.add(("main.py", frame.f_lineno))
        return trace

    usual = sys.gettrace()
    sys.settrace(usual if ran is None else trace)
    try:
        exec(compile(text, "main.py", "exec"), {"__name__": "__main__", "print": lambda *_: None})
    except SystemExit:
        return None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        return type(error), [f.lineno for f in reversed(frames) if f.filename == "main.py"]
    finally:
        sys.settrace(usual)
    return None


@pytest.fixture(autouse=True)
def no_probe_left():
    yield
    vars(builtins).pop("__input__", None)


def noted(text, line, **options):
    inputs = StatementInputs(**options)
    inputs.start()
    return inputs, run(instrumented(text, line))


def shrunk(text, vouched=False, lanes=1):
    """As ProgramShrinker does it, either way."""
    ran = set()
    kind, lines = run(text, ran)
    outline = Outline({"main.py": text}, ran)
    path = [outline.at(("main.py", line)) for line in lines]
    facts = noted(text, lines[0])[0].facts
    facts = {name: fact for name, fact in facts.items() if not (vouched and name.endswith(VALUES))}

    def has_bug(program):
        (line,) = [new for (_, new), (_, old) in program.origins.items() if old == lines[0]]
        inputs, error = noted(program.texts["main.py"], line)
        same_error = error is not None and (error[0], error[1][0]) == (kind, line)
        return same_error and facts.items() <= inputs.facts.items()

    def have_bug(programs):
        return list(map(has_bug, programs))

    results = [outline.render(frozenset())]
    if vouched:
        indices = {name for name in path[0].reads if name.text == "labels"}
        cutter = Cutter(outline, dependence.only_the_path(outline, path, indices), have_bug, lanes)
        cutter.cut_anywhere(lambda: results.append(cutter.best))
    else:
        cut_unconnected(outline, path, [], have_bug, lanes, results.append)
    return results[-1].texts["main.py"]


# Each has its patch, and says "spare" wherever something can go.
COMPARISONS = {
    "a call that does nothing until it is mended": (
        """
        def fill(x, n):
            for i in range(len(x)):
                if i > n:
                    x[i] = 1
        n = 4
        x = [0] * n
        spare = [1] * n
        fill(x, n)
        print("spare", x)
        assert sum(x) == n
        spare_too = x
        """,
        ("i > n", "i < n"),
    ),
    "a step that changes nothing until then": (
        """
        import numpy as np, os as spare
        x = np.zeros(4)
        x[:0] = 1
        view = x[1:]
        view *= 2
        assert x.sum() == 7
        """,
        ("x[:0]", "x[:]"),
    ),
    "a global that a function changes": (
        """
        total = 0
        def add(amount):
            global total
            total += amount * 0
        def spare():
            return total
        for step in range(3):
            spare_value = 1
            add(step)
        if total != 3:
            raise ValueError(total)
        """,
        ("amount * 0", "amount"),
    ),
    "a method, and a branch that was never taken": (
        """
        class Counter:
            def __init__(self):
                self.count = 0
            def bump(self, by):
                if by < 0:
                    self.count += by
                else:
                    return False
                return True
            def spare(self):
                self.count = 0
        def main():
            counter, other = Counter(), 3
            done = counter.bump(2)
            assert counter.count == 2
        if __name__ == "__main__":
            main()
        """,
        ("by < 0", "by > 0"),
    ),
    "a patch that needs an import": (
        """
        import math, os as spare
        blocks = int(100 / 32)
        assert blocks * 32 >= 100
        """,
        ("int(100", "math.ceil(100"),
    ),
    "a size that only the patch uses": (
        """
        rows, cols = 4, 8
        size = rows * cols
        spare = [0] * rows
        print("spare", size)
        x = [1] * rows
        assert sum(x) == 32
        """,
        ("[1] * rows", "[1] * size"),
    ),
    "a rounded size that only the patch uses": (
        """
        import math
        shape = (10, 10)
        blocks = math.ceil(math.prod(shape) / 32)
        spare = math.hypot(*shape)
        covered = 32 * len(shape)
        assert covered >= 100
        """,
        ("len(shape)", "blocks"),
    ),
    "a branch that only prints, and one that acts": (
        """
        x = [0]
        for step in range(4):
            if step % 2 == 0 and "spare":
                print(step, x)
            if step > 4:
                print(step)
                x[0] += 1
        assert x == [4]
        """,
        ("step > 4", "step < 4"),
    ),
    "code in a string": (
        """
        x, step = [0], 0
        exec("x[0] += step")
        assert x == [1]
        """,
        ("[0], 0", "[0], 1"),
    ),
    "a call inside a print": (
        """
        state = {"steps": 0}
        def step(): state["steps"] += 0
        print(step()); print(step())
        assert state["steps"] == 2  # a comment stays
        """,
        ("+= 0", "+= 1"),
    ),
    "an assertion that a loop catches and counts": (
        """
        def fill(x): x[:0] = [1][:0]
        def check():
            x = [0]
            spare = 1
            fill(x)
            assert x[0] == 1
        failed = 0
        for each in [check]:
            try:
                each()
            except AssertionError:
                print("spare")
                failed += 1
        assert not failed
        """,
        ("[1][:0]", "[1]"),
    ),
    "a failure that the handler raises": (
        """
        table = {}
        table.update({"a": 1} if False else {})
        spare = 2
        try:
            table["a"]
        except KeyError:
            raise RuntimeError("no entry") from None
        """,
        ("if False", "if True"),
    ),
    "an exception that was meant to come": (
        """
        def take(n):
            assert n >= 0
        spare = 1
        refused = False
        try:
            take(0)
        except AssertionError:
            refused = True
        assert refused
        """,
        ("n >= 0", "n > 0"),
    ),
    "a check that a runner finds by itself": (
        """
        def fill(x): x[:0] = [1][:0]
        class Suite:
            pass
        class Fills(Suite):
            def check(self):
                x = [0]
                fill(x)
                return x[0] == 1
        spare = 1
        assert all(vars(kind)["check"](None) for kind in Suite.__subclasses__())
        """,
        ("[1][:0]", "[1]"),
    ),
    "a line that was meant to be printed": (
        """
        import contextlib, io
        from builtins import print
        total = 2 + 3
        with contextlib.redirect_stdout(io.StringIO()) as said:
            if total == 6:
                print("PASS")
        assert "PASS" in said.getvalue()
        """,
        ("2 + 3", "2 * 3"),
    ),
}
TRAINING = """
import numpy as np
from math import pi as spare_pi, sqrt

def batches(count):
    for step in range(count):
        labels = np.arange(4) + {first} * step
        labels.clip(0, 4)
        yield np.ones((4, 3)), labels

class Model:
    def __init__(self, classes):
        self.spare_weights = np.eye(3)
        self.table = np.zeros((classes, 3))

    def __call__(self, x, labels):
        x = x @ self.spare_weights
        rows = self.table[labels + {offset}]
        return x + rows

def train(model):
    spare_losses = []
    for x, labels in batches(6):
        y = model(x, labels)
        spare_losses.append(y.sum())
    return spare_losses[-1], 0

def main():
    model = Model(classes=int(sqrt(25)))
    epoch = 0
    while epoch < 2:
        loss, _ = train(model)
        print("spare", loss)
        epoch += 1

main()
"""


@pytest.mark.parametrize(("text", "patch"), COMPARISONS.values(), ids=COMPARISONS)
def test_nothing_that_a_comparison_depends_on_is_cut(text, patch):
    cut = shrunk(dedent(text))
    assert "spare" not in cut
    assert run(cut) is not None and run(cut.replace(*patch)) is None


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("offset", [0, 5], ids=["at a later step", "at the first step"])
def test_a_bad_index_keeps_its_making_and_loses_the_rest(offset, lanes):
    cut = shrunk(TRAINING.format(first=1, offset=offset), vouched=True, lanes=lanes)
    assert "spare" not in cut and cut.count(STOP) == 1
    assert run(cut)[0] is IndexError and run(cut.replace("sqrt(25)", "sqrt(400)")) is None


def test_a_statement_that_was_meant_to_mend_the_indices_stays():
    text = "import numpy as np\nlabels = np.arange(9)\nlabels.clip(0, 4)\nnp.ones(5)[labels]\n"
    assert run(shrunk(text, vouched=True).replace("labels.clip", "labels = labels.clip")) is None


LAYOUT = '''
# a comment
SOURCE = """
#include <a.h>

"""
try:
    a = 1
except OSError:
    b = 2
else:
    c = 3
if a:
    d = 4
elif a > 1:
    e = 5
else:
    f = 6
g = 7; h = 8
for i in range(a): j = i
'''


@pytest.mark.parametrize(
    ("lines", "gone", "left"),
    [
        ([], "# a comment", '#include <a.h>\n\n"""'),
        ([10], "b = 2", "except OSError:\n    pass\nelse:"),
        ([12], "else:\n    c", "b = 2\nif a:"),
        ([15], "f = 6", "d = 4\ng = 7"),
        ([14, 18], "else:\n    f", "if a:\n    pass\nelif a > 1:\n    e = 5\ng = 7"),
        ([19], "h = 8", "f = 6\nfor i"),
        ([8], "for i", "try:\n    pass"),  # with all that reads `a`
    ],
)
def test_a_cut_deletes_whole_lines_and_leaves_valid_python(lines, gone, left):
    outline = Outline({"main.py": LAYOUT})
    cut = outline.with_consequences(outline.at(("main.py", line)) for line in lines)
    text = outline.render(cut).texts["main.py"]
    assert gone not in text and left in text and run(text) is None


def test_a_function_that_never_ran_is_not_cut_inside():
    text = "def helper(x):\n    return x\n@jit\ndef kernel(x):\n    y = helper(x)\nkernel[1](2)\n"
    outline = Outline({"main.py": text}, [("main.py", line) for line in (1, 3, 4, 6)])
    assert [each.lines.start for each in outline.statements] == [1, 3, 6]
    assert len(outline.with_consequences(outline.statements[:1])) == 3


def test_inputs_are_those_of_the_failing_step():
    text = "import numpy as np\nfor n in 2, 3, 6:\n    é = np.ones(5)[np.arange(n)[::-1]]\n"
    inputs, error = noted(text, 3)
    assert error[0] is IndexError and inputs.step == 3 and inputs.facts["n"] == 6
    assert inputs.facts["np.arange(n)[::-1]: range"] == (0, 5)
    assert (inputs.extremes[-2].position, inputs.extremes[-2].value) == ((0,), 5)


@pytest.mark.parametrize(("spared", "fails"), [(None, False), ("max", False), ("min", True)])
def test_a_substitution_tells_which_end_is_bad(spared, fails):
    text = "import numpy as np\nids = np.array([1, -9, 2], 'i2')\nnp.ones(5)[ids]\n"
    inputs, error = noted(text, 3, change=Substitution("ids", spared))
    assert (error is not None) == fails and inputs.facts["ids: dtype"] == str(np.dtype("i2"))
