"""A reproducer in real JupyterLab. The tests share one open notebook, which has been run."""

import re

import nbformat
import pytest
from jupyterlab_tools import expect, lab  # noqa: F401
from nbformat import v4
from nbformat.sign import NotebookNotary
from notebook_tools import GPULIB, is_running, run, wait_for, write_notebook

from gpulib.check.panel import show
from gpulib.notebook import form
from gpulib.notebook.saving import NOTE
from gpulib.notebook.skeleton import new

ENDLESS = """
%%isolate
import os, time
print("worker", os.getpid())
time.sleep(600)
"""
SLEEP_AT_64 = """
if n == 64:
    import os, time
    os.symlink(str(os.getpid()), "sleeper")
    time.sleep(600)
"""
IN_A_TERMINAL = """address => new Promise(resolve => {
  const socket = new WebSocket(address);
  const typed = "command -v papermill; pwd; exit\\r";
  let shown = "";
  socket.onopen = () => socket.send(JSON.stringify(["stdin", typed]));
  socket.onmessage = event => {
    const [kind, text] = JSON.parse(event.data);
    if (kind === "stdout") shown += text;
    if (kind === "disconnect") resolve(shown);
  };
})"""
UNTIL_RELEASED = """
import os, time
print("busy")
while not os.path.exists("released"):
    time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def story(lab):  # noqa: F811
    assert (lab.folder / "00_start_here.ipynb").exists()
    path = new(str(lab.folder / "one_past_the_end"))
    cells = [cell for cell in form.load(path).cells if cell.cell_type == "code"]
    cells += [form.code("print('alive, n is', n)"), form.code(SLEEP_AT_64)]
    form.save(form.build(cells), path)
    lab.open(path)
    lab.run_all()
    expect(lab.outputs.nth(5)).to_contain_text("alive, n is 1024")
    return lab


@pytest.fixture
def panel(story):
    return story.outputs.nth(1)


def type_and_run(panel, text):
    field = panel.get_by_role("textbox")
    field.select_text()
    field.press_sequentially(text)
    panel.get_by_role("button", name="Run").click()


def start_an_endless_run(story, panel):
    """Give the process that runs it."""
    sleeper = story.folder / "sleeper"
    sleeper.unlink(missing_ok=True)
    type_and_run(panel, "64")
    wait_for(sleeper.is_symlink)
    return sleeper.readlink()


def wait_until_ended(story, process, kernels_left):
    wait_for(lambda: not is_running(process), seconds=30)
    wait_for(lambda: len(story.ask("kernels")) == kernels_left, seconds=30)


def test_a_fault_is_a_card_in_both_themes(story):
    card = story.outputs.nth(3)
    expect(card).to_contain_text("illegal_address")
    box = story.outputs.nth(5).bounding_box()
    top = {"x": 0, "y": 0, "width": 1100, "height": box["y"] + box["height"] + 8}
    story.screenshot("jupyterlab", clip=top)
    story.use_theme("dark")
    story.screenshot("jupyterlab-dark", clip=top)
    story.use_theme("light")


def test_a_narrow_card_shows_the_whole_guilty_line(story):
    line = story.outputs.nth(3).locator("pre", has_text="data[i] *= factor")
    story.page.set_viewport_size({"width": 420, "height": 1500})
    wait_for(lambda: line.bounding_box()["width"] < 400)
    assert line.evaluate("line => line.scrollWidth <= line.clientWidth")
    story.screenshot("jupyterlab-narrow")
    story.page.set_viewport_size({"width": 1100, "height": 1500})


def test_the_panel_runs_what_it_shows_while_the_kernel_is_busy(story, panel):
    expect(panel.get_by_text(NOTE)).to_be_hidden()
    busy = story.run_new_cell(UNTIL_RELEASED + "print('released')")
    expect(busy).to_contain_text("busy")
    choice, slider = panel.get_by_role("combobox"), panel.get_by_role("slider")
    for option in ("fixed", "reported"):
        choice.select_option(label=option)
    choice.press("ArrowDown")
    slider.press("ArrowRight")
    expect(panel.get_by_role("textbox")).to_have_value("1088")
    type_and_run(panel, "256")
    assert panel.get_by_role("status").inner_text().startswith("running")
    assert panel.get_by_role("button", name="Run").is_disabled()
    panel.get_by_role("textbox").fill("512")  # too late for this run
    expect(panel).to_contain_text(re.compile(r"passed on \w+ in .* with variant='fixed', n=256"))
    expect(panel).to_contain_text("array([2., 2., 2.")
    expect(panel).to_contain_text("alive, n is 256")
    expect(panel).to_contain_text("Save your edits first")
    assert "released" not in busy.inner_text()
    (story.folder / "released").touch()
    story.screenshot("jupyterlab-panel")
    type_and_run(panel, '"<b>')
    expect(panel).to_contain_text("""not run: n is '"<b>', but must be a whole number""")


def test_stopping_the_panels_run(story, panel):
    panel.get_by_role("combobox").select_option(label="reported")
    process = start_an_endless_run(story, panel)
    expect(panel.locator(".gpulib-fault")).to_contain_text("data[64]")
    story.screenshot("jupyterlab-running")
    panel.get_by_role("button", name="Stop").click()
    expect(panel).to_contain_text("stopped before it had a verdict")
    expect(panel.get_by_role("button", name="Run")).to_be_enabled()
    wait_until_ended(story, process, kernels_left=1)


def test_running_the_panels_cell_again_ends_its_run(story, panel):
    process = start_an_endless_run(story, panel)
    story.run_cell(1)
    wait_until_ended(story, process, kernels_left=1)
    expect(panel.get_by_role("button", name="Run")).to_be_enabled()


def test_the_stop_button_ends_a_worker(story):
    output = story.run_new_cell(ENDLESS)
    expect(output).to_contain_text(re.compile(r"worker \d+"))  # streamed: the cell has not ended
    worker = int(re.search(r"worker (\d+)", output.inner_text())[1])
    story.page.locator("jp-button[data-command='notebook:interrupt-kernel']").click()
    expect(output).to_contain_text("KeyboardInterrupt: the worker was stopped")
    wait_for(lambda: not is_running(worker), seconds=10)
    output = story.run_new_cell(
        "%%isolate\nprint(variant, gpulib.asarray(np.arange(n)).sum().get())"
    )
    expect(output).to_contain_text("reported 523776")


def test_a_terminal_starts_beside_the_notebooks_and_finds_the_commands(story):
    output = story.run_new_cell("!gpulib --version && command -v papermill")
    expect(output).to_contain_text(re.compile(r"gpulib \d.*/papermill", re.DOTALL))
    headers = {"Authorization": f"token {story.token}"}
    as_the_launcher = {"headers": headers, "data": {"cwd": ""}}
    name = story.page.request.post(f"{story.url}api/terminals", **as_the_launcher).json()["name"]
    socket = f"{story.url.replace('http', 'ws', 1)}terminals/websocket/{name}"
    shown = story.page.evaluate(IN_A_TERMINAL, socket)
    assert "/papermill" in shown and f"{story.folder}\r\n" in shown


def test_the_panel_outlives_the_kernel_and_its_run_ends_at_a_reload(story, panel):
    """This ends the kernel that the tests above use."""
    saved = story.save()
    assert [output.get("data", {}).get("text/plain") for output in saved.cells[1].outputs] == [
        None,
        NOTE,
    ]
    assert "<script" not in story.path.read_text()
    story.menu("Kernel", "Shut Down Kernel")
    wait_for(lambda: not story.ask("kernels"))
    process = start_an_endless_run(story, panel)
    expect(panel.get_by_role("button", name="Stop")).to_be_enabled()

    story.open(story.path)
    wait_until_ended(story, process, kernels_left=1)
    expect(story.outputs.nth(3)).to_contain_text("illegal_address")
    expect(panel.get_by_text(NOTE)).to_be_visible()
    story.run_cell(1)
    expect(panel).to_contain_text("variant is not set. Run the cell tagged `parameters` first")


def test_a_panel_that_another_server_saved_gives_way_to_its_note(story, panel, monkeypatch):
    """Only `gpulib lab` keeps the panel out of the file."""
    notebook = form.build([form.code("1"), form.code("2")])
    monkeypatch.setattr("gpulib.check.panel.get_connection_file", lambda: "kernel-gone.json")
    monkeypatch.setattr(
        "gpulib.check.panel.display",
        lambda data, **_: notebook.cells[1].outputs.append(v4.new_output("display_data", data)),
    )
    show({"n": int}, {"n": 3})
    path = story.folder / "saved_elsewhere.ipynb"
    form.save(notebook, path)
    notary = NotebookNotary(data_dir=str(story.folder.parent / "jupyter"))
    notary.sign(nbformat.read(path, 4))  # as that server would have
    story.open(path)
    expect(panel.get_by_text(NOTE)).to_be_visible()
    expect(panel.locator("form")).to_be_attached()
    expect(panel.locator("form")).to_be_hidden()


def test_each_case_of_the_html_report_opens(story):
    source = "print('n squared is', n * n)\nassert n < 5"
    write_notebook(story.folder / "squares.ipynb", source, parameters="n = 3", cases="- {}\n- n: 7")
    assert run([*GPULIB, "check", "squares.ipynb", "--html", "site"], story.folder).returncode == 1
    story.page.goto(f"{story.url}doc/tree/site/index.html?token={story.token}")
    cases = story.page.frame_locator(".jp-HTMLViewer iframe").locator("td")
    expect(cases).to_have_count(2)
    for case, square in zip(cases.all(), (9, 49), strict=True):
        case.get_by_text("Executed notebook").click()
        notebook = case.frame_locator("iframe")
        expect(notebook.get_by_text(f"n squared is {square}")).to_be_visible()
        expect(notebook.locator("body")).not_to_contain_text("- {}")
    notebook.get_by_role("link", name="In [3]").click()  # papermill's, to the cell that raised
    expect(notebook.locator(":target")).to_contain_text("Execution using papermill")
    story.screenshot("jupyterlab-report")
