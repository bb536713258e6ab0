"""Real JupyterLab in Chromium. With GPULIB_SCREENSHOTS=DIR, the pictures are kept there."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from notebook_tools import GPULIB, is_running, wait_for

from gpulib.isolation.lifeline import kill, spawn
from gpulib.notebook import form
from gpulib.notebook.skeleton import new

pytest.importorskip("jupyterlab")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=120_000)

ENDLESS = """
%%isolate
import os, time
print("worker", os.getpid())
time.sleep(600)
"""
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@pytest.fixture
def page():
    with playwright.sync_playwright() as driver:
        chromium = shutil.which("chromium") or driver.chromium.executable_path
        if not os.path.exists(chromium):
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1100, "height": 1500})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@pytest.fixture
def server(tmp_path, page):
    """`gpulib lab` on loopback, with nothing of this user's Jupyter settings."""
    home = tmp_path / "jupyter"
    for name, settings in SETTINGS.items():
        file = home / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    options += ["--LabApp.extension_manager=readonly", "--LabApp.news_url="]
    process = spawn(
        [*GPULIB, "lab", "work", *options],
        cwd=tmp_path,
        env=os.environ | dict.fromkeys(folders, str(home)),
        stdin=subprocess.DEVNULL,
    )
    try:
        text = wait_for(lambda: "".join(f.read_text() for f in home.glob("jpserver-*.json")))
        yield json.loads(text)
    finally:
        process.terminate()
        process.wait(60)
        kill(process)


def test_a_fault_a_changed_control_and_the_stop_button(tmp_path, page, server):
    assert (tmp_path / "work/00_start_here.ipynb").exists()
    path = new(str(tmp_path / "work/one_past_the_end"))
    cells = [cell for cell in form.load(path).cells if cell.cell_type == "code"]
    cells += [form.code("print('alive, n is', n)")]
    form.save(form.build(cells), path)
    pictures = Path(os.environ.get("GPULIB_SCREENSHOTS", tmp_path))

    page.goto(f"{server['url']}doc/tree/{path.name}?token={server['token']}")
    # Cells that are run before there is a kernel are dropped. Once there is one, they wait for it.
    status = re.compile(r"ipykernel\) \| (Idle|Connecting)")
    expect(page.locator("#jp-main-statusbar")).to_contain_text(status)
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu-item").get_by_text("Run All Cells", exact=True).click()
    outputs = page.locator(".jp-Cell-outputArea")
    expect(outputs.nth(3)).to_contain_text("illegal_address")
    expect(outputs.nth(5)).to_contain_text("alive, n is 1024")
    last = outputs.nth(5).bounding_box()
    top = {"x": 0, "y": 0, "width": 1100, "height": last["y"] + last["height"] + 16}
    page.screenshot(path=pictures / "jupyterlab.png", clip=top)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body[data-jp-theme-light=false]")).to_be_attached()
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    page.screenshot(path=pictures / "jupyterlab-dark.png", clip=top)

    panel = outputs.nth(1)
    panel.get_by_role("combobox").select_option("fixed")
    panel.get_by_role("button", name="Run").click()
    expect(panel).to_contain_text(re.compile(r"passed on \w+ in .* with variant='fixed', n=1024"))
    expect(panel).to_contain_text("array([2., 2., 2.")
    page.screenshot(path=pictures / "jupyterlab-panel.png")

    def run_new_cell(source):
        page.locator(".jp-Notebook-footer").click()
        cell = page.locator(".jp-CodeCell").last
        cell.locator(".cm-content").fill(source.strip())
        page.keyboard.press("Control+Enter")
        return cell.locator(".jp-Cell-outputArea")

    output = run_new_cell(ENDLESS)
    expect(output).to_contain_text(re.compile(r"worker \d+"))  # streamed: the cell has not ended
    worker = int(re.search(r"worker (\d+)", output.inner_text())[1])
    page.locator("jp-button[data-command='notebook:interrupt-kernel']").click()
    expect(output).to_contain_text("KeyboardInterrupt: the worker was stopped")
    wait_for(lambda: not is_running(worker), seconds=10)
    output = run_new_cell("%%isolate\nprint(variant, gpulib.asarray(np.arange(n)).sum().get())")
    expect(output).to_contain_text("reported 523776")
