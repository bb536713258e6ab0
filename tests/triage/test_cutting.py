"""The program shrinker, on plain Python that runs in this process."""

import builtins
import sys
import traceback
from textwrap import dedent, indent

import pytest

from gpulib.triage.shrink import coverage
from gpulib.triage.shrink.cutting import smaller_programs
from gpulib.triage.shrink.inputs import FLOATS, InputsProbe, instrumented
from gpulib.triage.shrink.outline import Outline, closed_up
from gpulib.triage.shrink.slicing import Slicer


def run(text, trace=None):
    """The error that `text` ends in, as its type and its lines, innermost first. None if none."""
    usual = sys.gettrace()
    sys.settrace(trace or usual)
    try:
        exec(compile(text, "main.py", "exec"), {"__name__": "__main__", "print": lambda *_: None})
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        return type(error), [f.lineno for f in reversed(frames) if f.filename == "main.py"]
    finally:
        sys.settrace(usual)
    return None


def observed(text, failing):
    """The error, what the failing statement got, and the lines that ran."""
    probe, covered = InputsProbe(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coverage.journal, "write", covered.append)
        patch.setattr(coverage, "is_users", lambda file: file == "main.py")
        patch.setattr(builtins, "__input__", None, raising=False)
        probe.start()
        text = instrumented({"main.py": text}, failing)["main.py"]
        return run(text, coverage.Coverage().trace), probe.inputs, covered


def shrunk(text, trials=None):
    """As ProgramShrinker does it. `trials` gets each program that is tried."""
    kind, lines = run(text)
    outline = Outline({"main.py": text})
    path = [outline.at(("main.py", line)) for line in lines]
    _, inputs, covered = observed(text, path[0])
    floats_matter = kind is not IndexError
    facts = {f for f in inputs.facts.items() if floats_matter or FLOATS not in f[0]}

    def has_bug(texts):
        if trials is not None:
            trials.append(texts)
        error, noted, _ = observed(texts["main.py"], path[0])
        return error == (kind, lines) and facts <= noted.facts.items()

    slicer = Slicer(outline, path, covered, "redirect_stdout" in text, floats_matter)
    results = [{"main.py": text}, *smaller_programs(outline, slicer, has_bug)]
    return closed_up(results[-1]["main.py"])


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
    slicer = Slicer(outline, [outline.at(("main.py", 3))], [])
    (cut,) = smaller_programs(outline, slicer, lambda _: True)
    assert left in cut["main.py"] and "used += []" in cut["helpers.py"]
    assert "spare" not in str(cut)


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
        ([12], "c = 3", "else:\n    pass\nif a:"),
        ([15], "f = 6", "d = 4\ng = 7"),
        ([14], "d = 4", "if a:\n    pass\nelif a > 1:"),
        ([19], "h = 8", "f = 6\nfor i"),
        ([8], "for i", "try:\n    pass"),  # with all that reads `a`
    ],
)
def test_a_cut_deletes_whole_lines_and_leaves_valid_python(lines, gone, left):
    outline = Outline({"main.py": LAYOUT})
    cut = outline.with_consequences(outline.at(("main.py", line)) for line in lines)
    text = closed_up(outline.render(cut)["main.py"])
    assert gone not in text and left in text and run(text) is None


def test_a_function_that_never_ran_is_not_cut_inside():
    text = "def kernel(x):\n    unused = 1\n    x[0] = 2\nspare = 1\nassert not kernel\n"
    assert shrunk(text) == "\n" + text.replace("spare = 1\n", "")


def test_inputs_are_those_of_the_failing_step():
    text = """
import numpy as np
for n in 2, 3, 6:
    batch = {"ids": np.arange(n)[::-1]}
    é = np.ones(5)[
        batch["ids"]
    ] + [each for each in range(n)][0]
    assert n
"""
    error, inputs, _ = observed(text, Outline({"main.py": text}).at(("main.py", 5)))
    assert error[0] is IndexError and inputs.step == 3
    assert inputs.extremes == ["`batch['ids'][0]` is 5 and `batch['ids'][5]` is 0"]


def test_the_rest_of_main_goes_unless_it_is_called_again():
    text = "def main(x):\n    assert x\n    x.append('spare')\nif True:\n    main([])\n"
    assert "spare" not in shrunk(text)
    assert "spare" in shrunk(text.replace("if True:", "main([1])\nif True:"))


LOOP = """
import numpy as np
def spare_layer(x):
    return np.tanh(x)
table, losses, best = np.ones((5, 3)), [], 0.0
for step in {steps}:
    ids = np.arange(3) + step
    x = table[ids]
    x = spare_layer(x)
    loss = float(x.sum())
    losses.append(loss)
    {last}
"""


@pytest.mark.parametrize("last", ["pass", "if loss > best:\n        best = loss"])
def test_arithmetic_after_a_bad_index_goes(last):
    trials = []
    cut = shrunk(LOOP.format(steps="range(6)", last=last), trials)
    assert "spare" not in cut and "> best" not in cut and len(trials) == 1
    assert run(cut)[0] is IndexError and run(cut.replace("(5, 3)", "(9, 3)")) is None


def test_the_same_inside_a_function():
    head, loop = LOOP.format(steps="range(6)", last="pass").split("for step", 1)
    text = f"{head}def train(table):\n{indent('for step' + loop, '    ')}train(table)\n"
    assert "spare" not in shrunk(text)


ROOM = "(5, 3)", "(9, 3)"


@pytest.mark.parametrize(
    ("steps", "last", "patch"),
    [
        ("range(6)", "table = np.concatenate([table, x[:0]])", ("x[:0]", "x[:1]")),
        ("range(6)", "assert step < 4 or loss < 8", ROOM),
        ("range(6)", "if step == 4:\n        np.testing.assert_array_less(loss, 8)", ROOM),
        ("iter(range(99))", "if loss < 8 and step == 5:\n        break", ROOM),
        ("range(6)", "ids = ids * 0; step = 0", ("+ step", "+ step % 2")),
    ],
    ids=[
        "a table that should grow",
        "an assertion",
        "code that never ran",
        "a way out",
        "integers",
    ],
)
def test_arithmetic_stays_where_the_mended_program_needs_it(steps, last, patch):
    text = LOOP.format(steps=steps, last=last)
    assert run(text.replace(*patch)) is None
    cut = shrunk(text)
    assert run(cut)[0] is IndexError and run(cut.replace(*patch)) is None


GENERATING = """
import numpy as np
table, head = np.ones((5, 3)), np.arange(24.0).reshape(3, 8)
def decode(ids):
    x = table[ids]
    logits = x @ head
    logits = logits[:, :8]
    return {result}
tokens = [np.array([0, 1])]
ids = tokens[0]
for step in range(3):
    {loop}
"""


@pytest.mark.parametrize(
    ("result", "loop"),
    [
        ("logits.argmax(1)", "ids = decode(ids)"),
        ("logits", "scores = decode(ids)\n    ids = scores.argmax(1)"),
        ("logits", "scores = decode(ids)\n    best = scores.argmax(1)\n    ids = best.copy()"),
        ("logits", "scores = decode(tokens[-1])\n    tokens.append(scores.argmax(1))"),
        ("logits", "tokens.append(decode(tokens[-1]).argmax(1))"),
        ("logits", "scores = decode(ids)\n    ids[:] = scores.argmax(1)"),
        ("logits, logits.argmax(1)", "scores, ids = decode(ids)"),
    ],
)
def test_arithmetic_that_makes_the_next_indices_stays(result, loop):
    """The line that should drop the scores of unknown words does nothing until it is mended."""
    cut = shrunk(GENERATING.format(result=result, loop=loop))
    assert run(cut)[0] is IndexError and run(cut.replace(":8]", ":5]")) is None
