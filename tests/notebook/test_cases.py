"""The `cases` cell as people type it."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from notebook_tools import write_notebook

from gpulib.notebook import form, values
from gpulib.notebook.cases import read_case, read_cases
from gpulib.notebook.form import NotebookError

DEFAULTS = """
%config Completer.use_jedi = False
version = "0.47"  # text
steps: int = 10
rate, use_gpu = 0.1, True
shape = (2, 3)
size = 2**10
"""


@pytest.fixture
def read(tmp_path):
    path = tmp_path / "a.ipynb"
    return lambda text: read_cases(write_notebook(path, parameters=DEFAULTS, cases=text))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (None, [{}]),
        ("# none yet", [{}]),
        ("- {}\r\n# a comment\r\n- steps: 5  # five\r\n", [{}, {"steps": 5}]),
        ("\ufeff---\n- steps:\u00a05", [{"steps": 5}]),
        ("-\tsteps: 5\n\trate: 1", [{"steps": 5, "rate": 1.0}]),
        ("```yaml\n- steps: 5\n```", [{"steps": 5}]),
        ("steps: 5", [{"steps": 5}]),
        ("cases:\n  - steps: 5", [{"steps": 5}]),
        ("- rate: 1e-3\n- rate: '0.001'\n- rate: .001", [{"rate": 0.001}] * 3),
        ("[steps: '1000', steps: 1_000, steps: 1e3, steps: 0x3e8]", [{"steps": 1000}] * 4),
        ("[steps: 010, steps: 9007199254740993]", [{"steps": 10}, {"steps": 2**53 + 1}]),
        ("- steps: \u22125\n- steps: “5”", [{"steps": -5}, {"steps": 5}]),
        ("[use_gpu: no, use_gpu: 'False', use_gpu: OFF, use_gpu: 0]", [{"use_gpu": False}] * 4),
        ("[version: 0.50, version: no]", [{"version": "0.50"}, {"version": "no"}]),
        ("- {STEPS: 5, Use-GPU: yes}", [{"steps": 5, "use_gpu": True}]),
        ("- shape: [4, '5', 1e1]", [{"shape": (4, 5, 10)}]),
        ("[size: 3, size: 1e-3, size: no]", [{"size": 3}, {"size": 0.001}, {"size": False}]),
        ("[size: '3', size: big, size: null]", [{"size": "3"}, {"size": "big"}, {"size": None}]),
        (
            "- &a {steps: 1, rate: 2}\n- {<<: *a, Steps: 3}",
            [{"steps": 1, "rate": 2.0}, {"rate": 2.0, "steps": 3}],
        ),
        ("- version: !!python/name:os.system x", [{"version": "x"}]),
    ],
)
def test_a_cell_gives_what_was_meant(read, text, meant):
    cases = read(text)
    assert [case.problem for case in cases] == [None] * len(meant)
    assert repr([case.parameters for case in cases]) == repr(meant)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stpes: 5", "no parameter 'stpes'"),
        ("steps: 0.5", "steps is '0.5', but must be a whole number"),
        ("steps: 1,000", "steps is '1,000'"),
        ("steps: 1e999999999", "whole number"),
        ("steps: nan", "whole number"),
        ("rate: 0,5", "rate is '0,5', but must be a number"),
        ("use_gpu: maybe", "true or false"),
        ("steps:", "steps has no value"),
        ("steps: [1, 2]", "steps is a list"),
        ("shape: 4, 5", "Use brackets"),
        ("{steps: 1, Steps: 2}", "steps is given twice"),
        ("steps:5", "a space after the colon"),
        ("steps = 5", "not 'steps = 5'"),
        ("{[1]: 2}", "a name is a list"),
    ],
)
def test_a_bad_case_is_named_and_spares_the_others(read, line, message):
    good, bad = read(f"- steps: 1\n- {line}")
    assert good.problem is None
    assert "line 2" in bad.problem and message in bad.problem


BOMB = "- &a0 [x, x]\n" + "".join(f"- &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
CHAIN = "- &a0 {}\n" + "".join(f"- &a{i + 1} {{<<: *a{i}}}\n" for i in range(2000))
REFUSED = {
    "line 2: not YAML": "- steps: 1\n- : : [",
    "not YAML": "- steps: \x00",
    "lists no case": "[]",
    "single document": "- {}\n---\n- {}",
    "10,001 cases; the limit is 10,000": "- {}\n" * 10_001,
    "limit of 1 MB": "#" + "é" * 500_000,
    "aliases expand": BOMB,
    "no finished anchor": "&a [*a]",
    "20 levels": "[" * 21 + "]" * 21,
    "close every bracket": "[" * 500_000,
    "nests past": CHAIN,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_cell_is_refused(read, message):
    with pytest.raises(NotebookError, match=f"`cases` cell.*{message}"):
        read(REFUSED[message])


def test_the_limit_itself_is_allowed(read):
    assert len(read("- steps: 1\n" * 10_000)) == 10_000


@given(st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("ab01.-: #'\"\n"))
def test_any_value_that_yaml_writes_comes_back(value):
    node = values.compose(yaml.safe_dump([value])).value[0]
    assert repr(values.convert(node, type(value)())) == repr(value)


VALID = """- &a {steps: 0x10, rate: 1e-3, version: "0.5", use_gpu: yes}
- {<<: *a, shape: [4, 5], size: {k: [1.5, null]}}
- steps: 1_000  # a comment
  size: 'text'
"""
TOKENS = [
    *"-:,[]{}#&*!|>'\"%@`?~\\\n\t\r ",
    *["", "<<", "*a", "&a", "---", "...", "!!binary", "!%ff", "```", "%YAML 9.9", "“", "”"],
    *["nan", "snan", "-inf", ".inf", "1e999", "1e99999999999999999999", "0x", "9" * 5000, "_"],
    *["\x00", "\x85", "\ufeff", "²", "٣", '"\\ud800"', '"\\U99999999"', "\ud800"],
    *["steps", "size", "shape"],
]  # fmt: skip


def test_only_our_own_error_comes_out_of_a_damaged_cell(monkeypatch):
    notebook = form.build([form.parameters(DEFAULTS), form.cases("")])
    monkeypatch.setattr(form, "load", lambda path: notebook)
    rng, endings = random.Random(0), Counter()
    for _ in range(1500):
        tokens = re.findall(r"\w+|<<|.", VALID, re.DOTALL)
        for _ in range(rng.randint(1, 3)):
            tokens[rng.randrange(len(tokens))] = rng.choice(TOKENS)
        notebook.cells[1].source = "".join(tokens)
        try:
            cases = read_cases(Path("a.ipynb"))
        except NotebookError:
            endings["refused"] += 1
            continue
        endings["a bad case" if any(case.problem for case in cases) else "read"] += 1
        json.dumps([case.parameters for case in cases])  # the report can hold whatever was read
    assert len(endings) == 3 and min(endings.values()) > 50, endings


def test_values_from_a_command_line(tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", parameters=DEFAULTS)
    case = read_case(path, {"version": "0.50", "shape": "[1, 2]"})
    assert case.parameters == {"version": "0.50", "shape": (1, 2)}
    with pytest.raises(NotebookError, match="no parameter 'x'"):
        read_case(path, {"x": "1"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda nb: nb.update(nbformat=3), "format 4"),
        (lambda nb: nb.update(cells=5), "not a valid notebook"),
        (lambda nb: nb.update(nbformat_minor="5"), "not a valid notebook"),
        (lambda nb: nb["cells"][0].pop("source"), "not a valid notebook"),
        (lambda nb: nb["cells"][0].update(source="x = ("), "`parameters` cell"),
        (lambda nb: nb["cells"][1].update(cell_type="markdown"), "Make it a raw cell"),
        (lambda nb: nb["cells"][0]["metadata"].update(tags=["Cases"]), "2 cells are tagged"),
        (lambda nb: nb["metadata"]["gpulib"].update(format=2), "Upgrade gpulib"),
    ],
)
def test_a_damaged_notebook_is_named(tmp_path, damage, message):
    path = write_notebook(tmp_path / "a.ipynb", parameters="x = 1", cases="- {}")
    content = json.loads(path.read_text())
    damage(content)
    path.write_text(json.dumps(content))
    with pytest.raises(NotebookError, match=message):
        read_cases(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = write_notebook(tmp_path / "a.ipynb", parameters="x = ''", cases="- x: é")
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert read_cases(path)[0].parameters == {"x": "é"}
