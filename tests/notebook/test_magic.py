"""`%%isolate` in a real Jupyter kernel."""

import ast
import threading
from importlib.util import find_spec

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from gpulib.isolation.names import names_read
from gpulib.runtime.backend import gpu_problem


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


@pytest.mark.parametrize(
    "line",
    ["1x", "o --timeuot 3", "o --timeout soon", "--timeout 0", "o --guard top", "--allow x", "'"],
)
def test_a_wrong_line(notebook, line):
    (error,) = notebook.run(f"%%isolate {line}\npass")
    assert "usage: %%isolate" in error["evalue"]
    assert len(error["traceback"]) == 1


@pytest.mark.parametrize("line", ["--guard o", "o --timeout None", "o --guard False --nan"])
def test_a_right_line(notebook, line):
    notebook.run("o = None")
    notebook.run(f"%%isolate {line}\n7")
    assert notebook.value("o.value") == 7


def test_the_outcomes_name_keeps_its_value_until_the_cell_has_run(notebook):
    notebook.run("result = 20")
    notebook.run("%%isolate result\nresult + 1")
    notebook.run("%%isolate result\nresult.value * 2")
    assert notebook.value("result.value") == 42
    notebook.run("data, lock = [1], threading.Lock()")
    for name in ("data", "result"):
        notebook.run(f"%%isolate {name}\nlock")
    assert notebook.value("data, 'result' in dir()") == ([1], False)


def test_what_a_kernel_wrote_comes_back_in_place(notebook):
    notebook.run(
        "fill = gpulib.Kernel('__global__ void k(int* x) { x[threadIdx.x] = 7; }', 'k')\n"
        "live = gpulib.zeros(4, 'int32'); tail, address = live[1:], live.ptr"
    )
    notebook.run("%%isolate\nparked = gpulib.zeros(2, 'int32')")
    assert (
        notebook.run("%%isolate\nfill(1, 2, (live,)); fill(1, 1, (parked,)); end = live[3:]") == []
    )
    assert notebook.value("tail.tolist(), parked.tolist()") == ([7, 0, 0], [7, 0])
    assert notebook.value("live.ptr == address, end.buffer is live.buffer") == (True, True)
    notebook.run("%%isolate\nfill(1, 4, (live,))\n1 / 0")
    assert notebook.value("tail.tolist()") == [7, 0, 0]


def test_numpys_views_share_memory_on_both_sides(notebook):
    notebook.run(
        "grid = np.zeros((2, 3), order='F'); row, held = grid[1], {'column': grid[:, ::-2]}"
    )
    notebook.run(
        "%%isolate o\nrow[0] = 1\nheld['column'][0] = 2, 3\nnew = grid.T\ngrid.sum().item()"
    )
    assert notebook.value("grid.tolist(), o.value") == ([[3, 0, 2], [1, 0, 0]], 6)
    assert notebook.value("new[1, 1] = 9; row.tolist()") == [1, 9, 0]


def test_overlapping_parts_of_a_large_array_go_without_it(notebook):
    notebook.run("large = np.zeros(1 << 27, 'u1'); first, second = large[:3], large[1:4]")
    notebook.run("%%isolate o\nfirst[1], second[1] = 5, 6\nlen(second.base)")
    assert notebook.value("large[:4].tolist(), o.value") == ([0, 5, 6, 0], 3)


def test_other_changes_get_a_note(notebook):
    notebook.run(
        "log, same = [], {'x': np.ones(2)}\ndef record(): log.append(1)\nclass Config: rate = 1"
    )
    outputs = notebook.run("%%isolate\nrecord(); Config.rate = 2; same['x'] += 1")
    notes = "".join(output["text"] for output in outputs).splitlines()
    assert sorted(note.split("`")[1] for note in notes) == ["Config", "log"]
    assert notebook.run("%%isolate\nrecord(); log = log") == []
    assert notebook.value("log, same['x'].tolist()") == ([1], [2, 2])


@pytest.mark.parametrize(
    "make",
    [
        "np.random.default_rng",
        "np.random.RandomState",
        "random.Random",
        "gpulib.random.default_rng",
    ],
)
def test_a_generator_goes_on_from_cell_to_cell(notebook, make):
    notebook.run(f"import random; rng, plain, drawn = {make}(1), {make}(1), []")
    for _ in range(2):
        assert notebook.run("%%isolate\ndrawn += [float(rng.random())]") == []
    assert notebook.value("drawn == [float(plain.random()) for _ in 'ab']") is True


def test_what_belongs_to_the_worker_stays_there_with_a_note(notebook, tmp_path):
    path = str(tmp_path / "data.npz")
    notebook.run(f"np.savez({path!r}, x=[1, 2]); out = 'earlier'")
    cell = f"data = np.load({path!r})\nout = open(os.devnull, 'w')\nsquares = (i for i in [1])"
    outputs = notebook.run(f"%%isolate o\n{cell}")
    assert notebook.reply["status"] == "ok"
    notes = "".join(output["text"] for output in outputs).splitlines()
    assert [note.split("`")[1] for note in notes] == ["out", "squares"]
    assert notebook.value("%%isolate\ndata['x'].tolist()") == [1, 2]


def test_a_value_that_fails_only_as_it_is_unpickled_stays_too(notebook):
    notebook.run("bar = None")
    notebook.run("%%isolate\nfrom tqdm import tqdm\nbar = tqdm([1, 2])\ntotal = sum(bar)")
    assert notebook.reply["status"] == "ok"
    assert notebook.value("total, bar") == (3, None)


def test_cupys_kernels_and_arrays_pass_from_cell_to_cell(notebook):
    source = 'extern "C" __global__ void put(float* x) { x[threadIdx.x] = 3; }'
    make = f"import cupy as cp\nput = cp.RawKernel({source!r}, 'put')\n"
    make += "twice = cp.ElementwiseKernel('T x, raw float32 z', 'T y', 'y = x + z[i]', 'twice')"
    # CuPy itself makes kernels without a GPU. Where it is not installed, only a worker can.
    notebook.run(make if find_spec("cupy") else f"%%isolate\n{make}")
    notebook.run("%%isolate\nx = cp.zeros(3, 'float32'); tail = x[1:]")
    assert notebook.run("%%isolate\nput((1,), (2,), (x,)); y = twice(x, x)") == []
    assert notebook.value("tail.get().tolist(), y.get().tolist()") == ([3, 0], [6, 6, 0])


def test_cupy_in_an_ordinary_cell_says_what_to_do(notebook):
    if not find_spec("cupy") or not gpu_problem():
        pytest.skip("needs CuPy, and no GPU")
    notebook.run("%%isolate\nimport cupy as cp\ny = cp.arange(3.0)")
    for cell in ("cp.asnumpy(y)", "cp.allclose(y, y)"):
        (error,) = notebook.run(cell)
        assert "%%isolate" in error["evalue"] and ".get()" in error["evalue"]
    assert "only under %%isolate" in notebook.run("cp.zeros(3)")[-1]["text"]
    notebook.run("put = gpulib.Kernel('__global__ void put(double* y) { *y = 7; }', 'put')")
    assert notebook.value("put(1, 1, (y,)); y.get().tolist()") == [7, 1, 2]


def test_a_fault_that_no_line_waits_for_is_noticed_at_the_cells_last_line(notebook):
    launch = "gpulib.Kernel('__global__ void k(int* x) { *x = 1; }', 'k')(1, 1, (None,))"
    notebook.run(f"%%isolate o\n{launch}\ndone = True")
    assert notebook.value("o.fault.surfaced_at.text") == "done = True"


def test_a_module_that_only_the_worker_has(notebook, tmp_path):
    (tmp_path / "workers_own.py").write_text("value = 5")
    notebook.run(f"%%isolate\nimport sys; sys.path.append({str(tmp_path)!r}); import workers_own")
    assert "not installed here" in notebook.run("workers_own.value")[0]["evalue"]
    notebook.run(f"import sys; sys.path.append({str(tmp_path)!r})")
    assert notebook.value("%%isolate\nworkers_own.value") == 5


def test_an_allowed_race_is_shown_as_a_warning(notebook):
    source = "__global__ void k(int* x) {"
    source += "volatile __shared__ int s; s = threadIdx.x; x[threadIdx.x] = s; }"
    cell = f"gpulib.Kernel({source!r}, 'k')(1, 64, (gpulib.empty(64, 'int32'),))"
    (shown,) = notebook.run(f"%%isolate o --allow race --backend cpu\n{cell}")
    assert "warning" in shown["data"]["text/html"]
    assert {warning["kind"] for warning in shown["metadata"]["gpulib"]["warnings"]} == {"race"}
    assert notebook.value("o.fault, o.launches, 'illegal_address' in o.checks") == (None, 1, True)


def test_a_modules_variables_pass_from_cell_to_cell(notebook):
    source = "__device__ int count[1]; __global__ void bump() { count[0] += 1; }"
    notebook.run(f"module = gpulib.Module({source!r}, name_expressions=['bump'])")
    notebook.run("%%isolate\nmodule.get_global('count')[:] = 5")
    for _ in range(2):
        assert notebook.run("%%isolate\nmodule.get_function('bump')(1, 1, ())") == []
    assert notebook.value("%%isolate\nmodule.get_global('count').tolist()") == [7]


def test_tritons_kernels_and_tensors_pass_from_cell_to_cell(notebook):
    if not (find_spec("torch") and find_spec("triton")):
        pytest.skip("needs PyTorch and Triton")
    notebook.run(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\ndef put(x): tl.store(x + tl.arange(0, 2), 3.0)"
    )
    notebook.run("%%isolate\nt = torch.zeros(3, device='cuda'); tail = t[1:]; pid = os.getpid()")
    notebook.run("%%isolate o\nput[(1,)](t)\nos.getpid() == pid")
    assert notebook.value("tail.tolist(), o.value") == ([3, 0], True)
    assert notebook.value("gpulib.isolate(lambda t: (t, t.is_cuda), t).value[1]") is True


def test_numbas_kernels_and_arrays_pass_from_cell_to_cell(notebook):
    if not find_spec("numba_cuda"):
        pytest.skip("needs Numba")
    notebook.run("from numba import cuda\n@cuda.jit\ndef bump(x): x[0] += 1")
    notebook.run("%%isolate\nd = cuda.to_device(np.zeros(2)); tail = d[1:]")
    notebook.run("%%isolate o\nbump[1, 1](tail)")
    assert notebook.value("o.fault, tail.copy_to_host().tolist()") == (None, [1])
    if notebook.value("o.backend") == "cpu":
        assert notebook.value("d.copy_to_host().tolist()") == [0, 1]


def test_a_cached_function_goes_both_ways(notebook):
    notebook.run("from functools import cache, lru_cache\n@cache\ndef one(): return 1")
    notebook.run(
        "%%isolate\n@lru_cache(9)\ndef fib(n): return one() if n < 3 else fib(n - 1) + fib(n - 2)"
    )
    assert notebook.value("fib(30), fib.cache_info().maxsize") == (832040, 9)
    assert notebook.value("%%isolate\nfib(30)") == 832040


def test_time_and_other_magics(notebook):
    notebook.run("n = 3")
    outputs = notebook.run("%%isolate o\n%time a = n + 1\nb = %time a * 2\n%time b + 1")
    assert "".join(output.get("text", "") for output in outputs).count("Wall time") == 3
    assert notebook.value("a, b, o.value") == (4, 8, 9)
    notebook.run("%%isolate o\n%%time\n\n%time 1 / 0")
    assert notebook.value("o.fault.python_line.number") == 4
    outputs = notebook.run("%%isolate\nsaid = !echo {n}\n%timeit -n1 -r1 n + 1")
    assert "per loop" in "".join(output["text"] for output in outputs)
    assert notebook.value("list(said), len(In) > 3") == (["3"], True)


def test_a_last_semicolon_hides_the_value(notebook):
    assert notebook.run("%%isolate o\n1 + 1;  # quiet\n") == []
    assert notebook.value("o.value") == 2


def test_a_printing_loop_sends_few_messages(notebook):
    outputs = notebook.run(
        "%%isolate o\nimport time; start = time.time()\n"
        "for i in range(2000): print(i); time.sleep(1e-4)\ntime.time() - start"
    )
    assert "".join(output.get("text", "") for output in outputs).split() == [*map(str, range(2000))]
    assert len(outputs) < 20 + 30 * notebook.value("o.value")


def test_a_fault_is_marked_for_a_check(notebook):
    (output,) = notebook.run("%%isolate\nassert 1 > 2, 'no'")
    fault = {"kind": "exception", "summary": "AssertionError: no", "error": None}
    assert output["metadata"]["gpulib"] == {"name": None, "fault": fault, "warnings": []}


def test_what_hangs_on_shared_syntax_nodes_is_not_copied(monkeypatch):
    """A traceback's renderer leaves whole trees there. A lock stands in: it cannot be copied."""
    tree = ast.parse("y = [x for x in z]")
    monkeypatch.setattr(tree.body[0].value.elt.ctx, "parent", threading.Lock(), raising=False)
    assert names_read(tree.body, set()) == {"z"}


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
