"""`%%isolate` in a real Jupyter kernel."""

import ast

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from gpulib.isolation.names import names_read


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, cell, on_output=lambda output: None):
        outputs = []

        def collect(message):
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append(message["content"])
                on_output(message["content"])

        self.reply = self.client.execute_interactive(
            cell, output_hook=collect, timeout=120, stop_on_error=False
        )["content"]
        return outputs

    def value(self, expression):
        return ast.literal_eval(self.run(expression)[-1]["data"]["text/plain"])


@pytest.fixture(scope="module")
def notebook():
    manager, client = start_new_kernel(startup_timeout=120)
    notebook = Notebook(manager, client)
    notebook.run("import gpulib, os, threading, numpy as np, xml.dom.minidom")
    yield notebook
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_names_go_and_come_back(notebook):
    notebook.run("a, items, lock, old = 2, [1], threading.Lock(), 0\ndef twice(): return a * 2")
    cell = "%%isolate o\nb = twice()\nitems += [a]\ndel old\nxml.dom.minidom.Node\nb + 1"
    assert notebook.run(cell)[-1]["data"]["text/plain"] == "5"
    assert notebook.value("b, items, o.value, o.fault, 'old' in dir()") == (
        4,
        [1, 2],
        5,
        None,
        False,
    )


def test_a_function_from_a_cell_sees_the_notebooks_globals(notebook):
    notebook.run("rates = first = [1]")
    notebook.run("%%isolate\ndef rate(): return rates[0]")
    assert notebook.value("rates is first") is True
    assert notebook.value("rates = [7]; rate()") == 7


def test_arrays_pass_through_without_opening_the_gpu(notebook):
    notebook.run("%%isolate\nx = gpulib.arange(3)")
    notebook.run("%%isolate\ny = x + 1")
    assert notebook.value("y.get().tolist()") == [1, 2, 3]
    assert notebook.value("gpulib.runtime.backend.get_backend.cache_info().currsize") == 0


def test_a_fault_names_cells_shows_a_card_and_changes_nothing(notebook):
    source = "__global__ void k(int* x) { *x = 1 < 2; } // <script>"
    notebook.run(f"kept = 1\ndef go():\n    gpulib.Kernel({source!r}, 'k')(1, 1, (None,))")
    defined = notebook.reply["execution_count"]
    (card,) = notebook.run("%%isolate o\nkept = 2\ngo()\ngpulib.synchronize()")
    route = f"launched at cell {defined}, line 3; noticed at cell {defined + 1}, line 4"
    assert route in card["data"]["text/plain"]
    assert "illegal_address</b> (CUDA error 700)" in card["data"]["text/html"]
    assert "<script>" not in card["data"]["text/html"]
    assert notebook.value("kept, o.fault.surfaced_at.text") == (1, "gpulib.synchronize()")


def test_a_fault_that_nothing_waits_for_is_noticed_at_the_cells_end(notebook):
    launch = "gpulib.Kernel('__global__ void k(int* x) { *x = 1; }', 'k')(1, 1, (None,))"
    notebook.run(f"%%isolate o\n{launch}\nafter = 1\n")
    assert notebook.value("o.fault.python_line.number, o.fault.surfaced_at.number") == (2, 3)
    assert "run_cell_magic" not in notebook.value("o.fault.surfaced_at.text")


def test_a_closed_file_is_left_behind(notebook):
    notebook.run("%%isolate o\nwith open(os.devnull) as file:\n    text = file.read()")
    assert notebook.value("text, o.fault, 'file' in dir()") == ("", None, False)


def test_a_crash_names_its_cell(notebook):
    notebook.run("%%isolate o\n\nos.abort()")
    cell = f"cell {notebook.reply['execution_count']}"
    assert notebook.value("o.fault.kind, str(o.fault.python_line)") == ("crash", f"{cell}, line 3")


def test_text_and_plots_arrive_in_order(notebook):
    outputs = notebook.run(
        "%%isolate\nimport matplotlib.pyplot as plt\nprint('a')\nplt.plot([1])\nplt.show()\n"
        "print('b')\ndisplay([1])\nfigure, axes = plt.subplots()"
    )
    shown = [o.get("text") or "png" * ("image/png" in o["data"]) or "data" for o in outputs]
    assert "".join(shown) == "a\npngb\ndatapng"


def test_unsendable_values_are_named_and_the_rest_come_back(notebook):
    notebook.run("lock = threading.Lock()")
    (error,) = notebook.run("%%isolate\nprint(lock)")
    assert error["ename"] == "TransferError" and "`lock` cannot be sent to" in error["evalue"]
    (error,) = notebook.run("%%isolate\nlock = threading.Lock()\nfine = 5")
    assert "`lock` cannot be sent back" in error["evalue"]
    assert notebook.value("fine") == 5


def test_output_streams_and_the_stop_button_ends_the_worker(notebook):
    pids = []

    def stop(output):
        if output.get("text", "").strip():
            pids.append(int(output["text"]))
            notebook.manager.interrupt_kernel()

    notebook.run("kept = 1")
    notebook.run("%%isolate\nkept = 2\nprint(os.getpid())\nthreading.Event().wait()", stop)
    assert notebook.reply["ename"] == "KeyboardInterrupt"
    assert not psutil.pid_exists(pids[0])
    assert notebook.value("kept") == 1


@pytest.mark.parametrize("line", ["1x", "o --timeuot 3", "o --timeout soon"])
def test_a_wrong_line(notebook, line):
    assert "usage: %%isolate" in notebook.run(f"%%isolate {line}\npass")[0]["evalue"]


@pytest.mark.parametrize(
    ("cell", "read"),
    [
        ("x = 1\ny = x + z", "z"),
        ("x = x + 1", "x"),
        ("x += 1\ndel y", "x y"),
        ("x[i] = 1", "i x"),
        ("if c:\n  x = 1\nx", "c x"),
        ("with f() as h:\n  h.g()", "f"),
        ("for i in s:\n  t = i\n  if t: break\ni", "i s"),
        ("def f(a):\n  b = a\n  return b + g\nf(1)", "g"),
        ("[k * m for k in s]", "m s"),
        ("d = {k: m for k in s}\nk", "k m s"),
        ("class A(B):\n  n = n", "B n"),
    ],
)
def test_names_that_a_cell_reads(cell, read):
    assert sorted(names_read(ast.parse(cell).body, set())) == read.split()
