"""A trace in real JupyterLab, from %%isolate: live, and then saved and reopened."""

from importlib.util import find_spec

import pytest
from jupyterlab_tools import expect, lab  # noqa: F401

from gpulib.notebook import form

CELL = '''%%isolate --backend cpu
transpose = gpulib.Kernel("""\\
__global__ void transpose(const float* x, float* y, int rows, int columns) {
  int column = blockIdx.x * 8 + threadIdx.x;
  int row = blockIdx.y * 8 + threadIdx.y;
  if (row < rows && column < columns - 1) {
    float value = x[row * columns + column];
    y[column * rows + row] = value;
  }
}""", "transpose")
x = gpulib.asarray(np.arange(16 * 24, dtype="float32").reshape(24, 16))
y = gpulib.zeros((16, 24), "float32")
gpulib.trace(transpose, (2, 3), (8, 8), (x, y, 24, 16))
'''
CONTROLS = "block", "thread", "step"
BROKEN = """cells => cells.filter(cell => {
  const range = document.createRange();
  range.selectNodeContents(cell);
  const boxes = [...range.getClientRects()];
  return boxes.some(box => box.top >= boxes[0].bottom - 2);
}).map(cell => cell.textContent)"""
HAS_RESIZED = """width => {
  const margin = width - document.querySelector(".jp-Notebook").offsetWidth;
  return 0 <= margin && margin < 400;
}"""

# Kernels whose lines are those of the cell.
OTHERS = {
    "cupy": '''%%isolate --backend cpu
import cupy
turn = cupy.RawKernel("""extern "C" __global__ void turn(const float* x, float* y, int n) {
  __shared__ float s[16][16];
  s[threadIdx.y][threadIdx.x]=x[(blockIdx.y*16+threadIdx.y)*n+blockIdx.x*16+threadIdx.x];
  __syncthreads();
  y[(blockIdx.x*16+threadIdx.y)*n+blockIdx.y*16+threadIdx.x]=s[threadIdx.x][threadIdx.y];
}""", "turn")
gpulib.trace(turn, (2, 2), (16, 16), (cupy.ones((32, 32), "f4"), cupy.zeros((32, 32), "f4"), 32))
''',
    "numba_cuda": """%%isolate --backend cpu
from numba import cuda
@cuda.jit
def fill(y):
    i = cuda.grid(1)
    y[i] = 1
gpulib.trace(fill, 1, 4, (np.zeros(4),))
""",
    "triton": """%%isolate --backend cpu
import torch, triton, triton.language as tl
@triton.jit
def fill(y):
    at = tl.arange(0, 32)
    tl.store(y + at, 1.0)
gpulib.trace(fill, (1,), None, (torch.zeros(32, device="cuda"),))
""",
}


def run_in_notebook(lab, name, cell):  # noqa: F811
    """Give the trace that the cell shows."""
    path = lab.folder / f"{name}.ipynb"
    form.save(form.build([form.code("import numpy as np\nimport gpulib"), form.code(cell)]), path)
    lab.open(path)
    lab.run_all()
    return lab.page.locator(".gpulib-trace")


def open_as_foreign(lab, name):  # noqa: F811
    """A notebook from someone else is not trusted, and loses its scripts and style sheets."""
    foreign = form.load(lab.path)
    foreign.cells[0].source += "\n"
    form.save(foreign, lab.folder / f"{name}.ipynb")
    lab.open(lab.folder / f"{name}.ipynb")


def step_and_pick(trace):
    status, variables = trace.locator(".status"), trace.locator(".variables")
    trace.get_by_label("block", exact=True).select_option("1")
    trace.get_by_label("thread", exact=True).select_option(label="(2, 1, 0)")
    trace.get_by_role("button", name="Forward").click()
    expect(status).to_have_text("step 2 of 6: transpose.cu:2")
    expect(variables).to_contain_text("column = 10")
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft", "ArrowRight"):
        trace.page.keyboard.press(key)
    expect(variables).to_contain_text("value = 26")
    expect(trace.get_by_role("img", name="28 of 32 lanes are active")).to_be_visible()

    picture = trace.get_by_label("Map of y")
    box = picture.bounding_box()
    picture.click(position={"x": box["width"] * 20.5 / 24, "y": box["height"] * 3.5 / 16})
    element = trace.locator(".element").last
    expect(element).to_contain_text("y[3, 20] = 323, written by block (0, 2, 0), thread (3, 4, 0)")
    expect(status).to_have_text("step 6 of 6: transpose.cu:6")
    expect(variables).to_contain_text("row = 20")
    for key in ("ArrowDown", "ArrowLeft", "Enter"):
        trace.page.keyboard.press(key)
    expect(variables).to_contain_text("wrote y[4, 19]")

    trace.get_by_label("Map of x").click(position={"x": 2, "y": 2})
    expect(status).to_have_text("step 5 of 6: transpose.cu:5")
    expect(variables).to_contain_text("read x[0, 0]")


def use_the_keys_on_each_control(trace):
    page, status = trace.page, trace.locator(".status")
    block, thread, step = (trace.get_by_label(name, exact=True) for name in CONTROLS)
    block.select_option("0")
    thread.select_option("0")
    step.focus()
    for key, number in ("Home", 1), ("ArrowRight", 2), ("ArrowUp", 3), ("ArrowLeft", 2):
        page.keyboard.press(key)
        expect(status).to_contain_text(f"step {number} of 6")
    colours = trace.get_by_label("colours of y")
    for control, first, second in [
        (thread, "(0, 0, 0)", "(1, 0, 0)"),
        (block, "(0, 0, 0)", "(1, 0, 0)"),
        (colours, "written, by block", "written, by thread"),
    ]:
        control.focus()
        for key, chosen in ("ArrowDown", second), ("ArrowUp", first):
            page.keyboard.press(key)
            expect(control.locator("option:checked")).to_have_text(chosen)
            expect(control).to_be_focused()
    trace.get_by_role("button", name="Forward").focus()
    page.keyboard.press("Enter")
    expect(status).to_contain_text("step 3 of 6")
    trace.get_by_title("lane 2:").click()
    page.keyboard.press("ArrowRight")
    expect(status).to_contain_text("step 4 of 6")

    thread.focus()
    with page.expect_request(lambda sent: sent.method == "PUT" and "/api/contents/" in sent.url):
        page.keyboard.press("Control+s")
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowUp")
    expect(page.locator(".jp-Cell").first).to_be_focused()


def broken_cells(trace):
    """The table's cells, apart from the source, whose text takes more than one line."""
    cells = trace.locator("th, td:not(:last-child)")
    assert cells.count() > 7
    return cells.evaluate_all(BROKEN)


def test_stepping_a_thread_and_picking_an_element(lab):  # noqa: F811
    trace = run_in_notebook(lab, "stepping", CELL)
    step_and_pick(trace)
    lab.screenshot("trace", part=trace)
    expect(trace).not_to_contain_text("Trust Notebook")
    use_the_keys_on_each_control(trace)
    lab.save()
    lab.reopen()
    lab.use_theme("dark")
    step_and_pick(trace)
    lab.screenshot("trace-dark", part=trace)

    open_as_foreign(lab, "foreign")
    expect(trace).to_contain_text("24 never written")
    expect(trace).to_contain_text("Trust Notebook")
    expect(trace.get_by_role("button")).to_have_count(0)
    expect(trace.get_by_role("img")).to_have_count(2)
    expect(trace.locator(".variables")).to_contain_text("value = 0")
    lab.screenshot("trace-untrusted", part=trace)


@pytest.mark.parametrize("library", OTHERS)
def test_the_stepper_shows_the_lines_of_an_isolated_cell(lab, library):  # noqa: F811
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    source = run_in_notebook(lab, library, OTHERS[library]).locator(".source")
    for number, line in list(enumerate(OTHERS[library].split("\n"), 1))[3:6]:
        expect(source).to_contain_text(f"{number}  {line}")
    expect(source).not_to_contain_text("run_cell_magic")
    lab.screenshot(f"trace-{library}", part=source)


def test_only_the_source_wraps_in_the_table(lab):  # noqa: F811
    def check(name):
        expect(trace).to_contain_text("8× bank conflicts")
        for width in (400, 1100):
            lab.page.set_viewport_size({"width": width, "height": 1500})
            lab.page.wait_for_function(HAS_RESIZED, arg=width)
            assert broken_cells(trace) == []
            lab.screenshot(f"{name}-{width}", part=trace.locator("div:has(> table)"))
        assert trace.locator("table").evaluate("t => t.offsetWidth <= t.parentNode.offsetWidth")

    trace = run_in_notebook(lab, "table", OTHERS["cupy"])
    check("table")
    lab.save()
    open_as_foreign(lab, "foreign-table")
    check("table-untrusted")
