"""A reproducer in real JupyterLab. The tests share one open notebook, which has been run."""

import re

import nbformat
import pytest
from jupyterlab_tools import expect, lab  # noqa: F401
from nbformat.sign import NotebookNotary
from notebook_tools import is_running, wait_for

from gpulib.check.panel import NOTE as NOTE_HTML
from gpulib.notebook import form
from gpulib.notebook.saving import WIDGET_VIEW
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
  let shown = "";
  socket.onopen = () => socket.send(JSON.stringify(["stdin", "command -v papermill; exit\\r"]));
  socket.onmessage = event => {
    const [kind, text] = JSON.parse(event.data);
    if (kind === "stdout") shown += text;
    if (kind === "disconnect") resolve(shown);
  };
})"""
NOTE = "Run this cell to get a panel"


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


def test_a_fault_is_a_card_in_both_themes(story):
    card = story.outputs.nth(3)
    expect(card).to_contain_text("illegal_address")
    box = story.outputs.nth(5).bounding_box()
    top = {"x": 0, "y": 0, "width": 1100, "height": box["y"] + box["height"] + 8}
    story.screenshot("jupyterlab", clip=top)
    story.use_theme("dark")
    story.screenshot("jupyterlab-dark", clip=top)
    story.use_theme("light")


def test_a_changed_control_and_a_typed_number_are_what_runs(story, panel):
    expect(panel.get_by_text(NOTE)).to_be_hidden()
    panel.get_by_role("combobox").select_option("fixed")
    type_and_run(panel, "256")
    expect(panel).to_contain_text(re.compile(r"passed on \w+ in .* with variant='fixed', n=256"))
    expect(panel).to_contain_text("array([2., 2., 2.")
    expect(panel).to_contain_text("alive, n is 256")
    story.screenshot("jupyterlab-panel")
    type_and_run(panel, "101")
    expect(panel).to_contain_text("not run: n is 101, which is not a whole number from 64 to 4096")


def test_stopping_the_panels_run(story, panel):
    type_and_run(panel, "64")
    wait_for((story.folder / "sleeper").is_symlink)
    panel.get_by_role("button", name="Stop").click()
    expect(panel).to_contain_text("stopped on")
    assert not is_running((story.folder / "sleeper").readlink())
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


def test_the_commands_are_on_the_path(story):
    output = story.run_new_cell("!gpulib --version && command -v papermill")
    expect(output).to_contain_text(re.compile(r"gpulib \d.*/papermill", re.DOTALL))
    headers = {"Authorization": f"token {story.token}"}
    name = story.page.request.post(f"{story.url}api/terminals", headers=headers).json()["name"]
    socket = f"{story.url.replace('http', 'ws', 1)}terminals/websocket/{name}"
    assert "/papermill" in story.page.evaluate(IN_A_TERMINAL, socket)


def test_no_dead_panel_after_a_restart_or_in_a_reopened_file(story, panel):
    """This ends the kernel that the tests above use."""
    story.restart_kernel()
    expect(panel.get_by_text(NOTE)).to_be_visible()
    expect(panel.get_by_role("button", name="Run")).to_be_hidden()

    saved = story.save()
    assert [output.output_type for output in saved.cells[1].outputs] == ["stream"]
    story.reopen()
    expect(story.outputs.nth(3)).to_contain_text("illegal_address")
    expect(panel).to_have_text(re.compile(r"variant='reported', n=1024\s*$"))


def test_a_panel_that_another_server_saved_gives_way_to_its_note(story, panel):
    """Only `gpulib lab` keeps the panel out of the file."""
    notebook = form.build([form.code("1"), form.code("2")])
    for data in ({"text/html": NOTE_HTML}, {WIDGET_VIEW: {"model_id": "gone", "version_major": 2}}):
        notebook.cells[1].outputs.append(nbformat.v4.new_output("display_data", data))
    path = story.folder / "saved_elsewhere.ipynb"
    form.save(notebook, path)
    notary = NotebookNotary(data_dir=str(story.folder.parent / "jupyter"))
    notary.sign(nbformat.read(path, 4))  # as that server would have
    story.open(path)
    expect(panel.get_by_text(NOTE)).to_be_visible()
    expect(panel.get_by_text("model not found")).to_be_attached()
    expect(panel.get_by_text("model not found")).to_be_hidden()
