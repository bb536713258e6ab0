"""The program shrinker, on plain Python that runs in this process."""

import builtins
import sys
import traceback
from textwrap import dedent

import pytest

from gpulib.triage.shrink.cutting import smaller_programs
from gpulib.triage.shrink.inputs import InputsProbe, Substitution, instrumented
from gpulib.triage.shrink.outline import Outline
from gpulib.triage.shrink.slicing import Slicer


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
    probe = InputsProbe(**options)
    probe.start()
    error = run(instrumented(text, line))
    return probe._inputs, error


def shrunk(text, trials=None):
    """As ProgramShrinker does it. `trials` gets each program that is tried."""
    ran = set()
    kind, lines = run(text, ran)
    outline = Outline({"main.py": text}, ran)
    path = [outline.at(("main.py", line)) for line in lines]
    facts = noted(text, lines[0])[0].facts

    def has_bug(program):
        if trials is not None:
            trials.append(program)
        (line,) = [new for (_, new), (_, old) in program.origins.items() if old == lines[0]]
        inputs, error = noted(program.texts["main.py"], line)
        same_error = error is not None and (error[0], error[1][0]) == (kind, line)
        return same_error and facts.items() <= inputs.facts.items()

    slicer = Slicer(outline, path, output_is_read="redirect_stdout" in text)
    results = [outline.render(), *smaller_programs(outline, slicer, has_bug)]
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
        spare = [1] * 4
        fill(x, n)
        print("spare", spare)
        assert sum(x) == n
        spare_too = x
        """,
        ("i > n", "i < n"),
    ),
    "a step that changes nothing until then": (
        """
        import numpy as np
        spare = np.ones(4)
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
        class Spare:
            spare = 0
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
        import math
        blocks = int(100 / 32)
        assert blocks * 32 >= 100
        """,
        ("int(100", "math.ceil(100"),
    ),
    "a size that only the patch uses": (
        """
        rows, cols = 4, 8
        size = rows * cols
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
        covered = 32 * len(shape)
        assert covered >= 100
        """,
        ("len(shape)", "blocks"),
    ),
    "a branch that only prints, and one that acts": (
        """
        x = [0]
        for step in range(4):
            if len("spare") > 2:
                print("spare")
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
    "a call that acts through a library": (
        """
        import random
        seed = 1
        random.seed(seed)
        spare = 1
        def check():
            assert [random.random()].count(random.Random(2).random())
        check()
        """,
        ("seed = 1", "seed = 2"),
    ),
    "a variable that only code in a string uses, after the failure": (
        """
        late = 1
        spare = 2
        def main():
            assert 1 + 1 == 3
            exec("late + 1")
        main()
        """,
        ("== 3", "== 2"),
    ),
    "a default value that has its parameter's name": (
        """
        rates = []
        rates += [1][:0]
        def first(rates=rates):
            assert rates
        first()
        """,
        ("[1][:0]", "[1]"),
    ),
}
TRAINING = """
import numpy as np
from math import sqrt

def batches(count):
    for step in range(count):
        labels = np.arange(4) + {first} * step
        labels.clip(0, 4)
        yield np.ones((4, 3)), labels

class Model:
    def __init__(self, classes):
        self.weights = np.eye(3)
        self.table = np.zeros((classes, 3))

    def __call__(self, x, labels):
        x = x @ self.weights
        rows = self.table[labels + {offset}]
        return x + rows

def train(model):
    losses = []
    for x, labels in batches(6):
        y = model(x, labels)
        losses.append(y.sum())
    return losses[-1], 0

def main():
    model = Model(classes=int(sqrt(25)))
    epoch = 0
    while epoch < 2:
        loss, _ = train(model)
        print("spare")
        epoch += 1

main()
"""


@pytest.mark.parametrize(("text", "patch"), COMPARISONS.values(), ids=COMPARISONS)
def test_nothing_that_a_comparison_depends_on_is_cut(text, patch):
    cut = shrunk(dedent(text))
    assert "spare" not in cut
    assert run(cut) is not None and run(cut.replace(*patch)) is None


@pytest.mark.parametrize("offset", [0, 5], ids=["at a later step", "at the first step"])
def test_a_bad_index_keeps_its_making_and_takes_one_trial(offset):
    trials = []
    cut = shrunk(TRAINING.format(first=1, offset=offset), trials)
    assert "spare" not in cut and len(trials) == 1
    assert run(cut)[0] is IndexError and run(cut.replace("sqrt(25)", "sqrt(400)")) is None


def test_a_statement_that_was_meant_to_mend_the_indices_stays():
    text = "import numpy as np\nlabels = np.arange(9)\nlabels.clip(0, 4)\nnp.ones(5)[labels]\n"
    assert run(shrunk(text).replace("labels.clip", "labels = labels.clip")) is None


def test_what_a_trial_needs_stays_with_all_that_it_depends_on():
    text = """
    import random
    spare = 1
    seeds = [7]
    seeds += [8][:0]
    old = random.seed(seeds[-1])
    spare_too = spare
    assert random.random() == random.Random(8).random()
    """
    cut = shrunk(dedent(text))
    assert "spare" not in cut and run(cut.replace("[8][:0]", "[8]")) is None


@pytest.mark.parametrize(
    ("names", "left"), [("used, spare", "import used\n"), ("spare", "from helpers import")]
)
def test_an_import_loses_the_names_that_are_cut(names, left):
    main = f"from helpers import {names}\nimport helpers\nassert helpers.used\n"
    outline = Outline({"main.py": main, "helpers.py": "used = []\nused += []\nspare = 2\n"})
    slicer = Slicer(outline, [outline.at(("main.py", 3))])
    (cut,) = smaller_programs(outline, slicer, lambda _: True)
    assert left in cut.texts["main.py"] and "used += []" in cut.texts["helpers.py"]
    assert "spare" not in str(cut.texts)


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
    outline = Outline({"main.py": text}, {("main.py", line) for line in (1, 3, 4, 6)})
    assert [each.lines.start for each in outline.statements] == [1, 3, 6]
    assert len(outline.with_consequences(outline.statements[:1])) == 3


def test_inputs_are_those_of_the_failing_step():
    text = "import numpy as np\nfor n in 2, 3, 6:\n    é = np.ones(5)[np.arange(n)[::-1]]\n"
    inputs, error = noted(text, 3)
    assert error[0] is IndexError and inputs.step == 3 and inputs.facts["n"] == "6"
    assert inputs.facts["np.arange(n)[::-1]: type"] == "(6,) int64"
    assert (inputs.extremes[-2].position, inputs.extremes[-2].value) == ((0,), 5)


@pytest.mark.parametrize(("spared", "fails"), [(None, False), ("max", False), ("min", True)])
def test_a_substitution_tells_which_end_is_bad(spared, fails):
    text = "import numpy as np\nids = np.array([1, -9, 2], 'i2')\nnp.ones(5)[ids]\n"
    inputs, error = noted(text, 3, change=Substitution("ids", spared))
    assert (error is not None) == fails and inputs.facts["ids: type"] == "(3,) int16"
