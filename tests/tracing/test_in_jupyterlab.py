"""A trace in real JupyterLab, from %%isolate: live, and then saved and reopened."""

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


def test_stepping_a_thread_and_picking_an_element(lab):  # noqa: F811
    path = lab.folder / "stepping.ipynb"
    form.save(form.build([form.code("import numpy as np\nimport gpulib"), form.code(CELL)]), path)
    lab.open(path)
    lab.run_all()
    trace = lab.page.locator(".gpulib-trace")
    step_and_pick(trace)
    lab.screenshot("trace", part=trace)
    lab.save()
    lab.reopen()
    lab.use_theme("dark")
    step_and_pick(trace)
    lab.screenshot("trace-dark", part=trace)

    # A notebook from someone else is not trusted, and loses its scripts and style sheets.
    foreign = form.load(path)
    foreign.cells[0].source += "\n"
    form.save(foreign, lab.folder / "foreign.ipynb")
    lab.open(lab.folder / "foreign.ipynb")
    expect(trace).to_contain_text("24 never written")
    expect(trace.get_by_role("button")).to_have_count(0)
    expect(trace.get_by_role("img")).to_have_count(2)
    expect(trace.locator(".variables")).to_contain_text("value = 0")
    lab.screenshot("trace-untrusted", part=trace)
