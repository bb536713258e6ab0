"""Real JupyterLab in Chromium. With GPULIB_SCREENSHOTS=DIR, the pictures are kept there.

A test file gets the fixture with `from jupyterlab_tools import lab  # noqa: F401`.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from notebook_tools import GPULIB, wait_for

from gpulib.isolation.lifeline import kill, spawn
from gpulib.notebook import form

pytest.importorskip("jupyterlab")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=120_000)

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


class Lab:
    """One browser page on a `gpulib lab` that serves `folder`, and what a user does there."""

    def __init__(self, page, server, folder):
        self.page, self.folder = page, folder
        self.url, self.token = server["url"], server["token"]
        self.path = None
        self.outputs = page.locator(".jp-Cell-outputArea")  # one for each code cell

    def open(self, path):
        self.path = path
        self.page.goto(f"{self.url}doc/tree/{path.name}?token={self.token}")
        # Cells that are run before there is a kernel are dropped. Once there is one, they wait.
        status = re.compile(r"ipykernel\) \| (Idle|Connecting)")
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text(status)

    def menu(self, title, item):
        self.page.get_by_role("menuitem", name=title, exact=True).click()
        self.page.locator(".lm-Menu-item").get_by_text(item, exact=True).click()

    def run_all(self):
        self.menu("Run", "Run All Cells")

    def run_new_cell(self, source):
        """Add a cell at the end, run it, and give its output area."""
        self.page.locator(".jp-Notebook-footer").click()
        cell = self.page.locator(".jp-CodeCell").last
        cell.locator(".cm-content").fill(source.strip())
        self.page.keyboard.press("Control+Enter")
        return cell.locator(".jp-Cell-outputArea")

    def run_cell(self, number):
        self.page.locator(".jp-CodeCell .cm-content").nth(number).click()
        self.page.keyboard.press("Control+Enter")

    def ask(self, path, method="GET"):
        """The server's answer to a request of its REST API."""
        headers = {"Authorization": f"token {self.token}"}
        response = self.page.request.fetch(f"{self.url}api/{path}", method=method, headers=headers)
        assert response.ok
        return response.json() if method == "GET" else None

    def save(self):
        """Save the notebook, and give what the file then holds."""
        with self.page.expect_response(
            lambda response: response.request.method == "PUT" and "/api/contents/" in response.url
        ):
            self.menu("File", "Save Notebook")
        return form.load(self.path)

    def reopen(self):
        """Close the page without saving, end its kernel, and open the file with a new one."""
        self.page.goto("about:blank")
        for session in self.ask("sessions"):
            self.ask(f"sessions/{session['id']}", "DELETE")
        self.open(self.path)

    def use_theme(self, theme):
        """`theme` is "light" or "dark"."""
        self.page.emulate_media(color_scheme=theme)
        is_light = str(theme == "light").lower()
        expect(self.page.locator(f"body[data-jp-theme-light={is_light}]")).to_be_attached()
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def screenshot(self, name, part=None, **options):
        """A picture of the page, or of the locator `part`."""
        folder = Path(os.environ.get("GPULIB_SCREENSHOTS", self.folder))
        (part or self.page).screenshot(path=folder / f"{name}.png", **options)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with _page() as page, _server(folder) as server:
        yield Lab(page, server, folder / "work")


@contextmanager
def _page():
    with playwright.sync_playwright() as driver:
        chromium = shutil.which("chromium") or driver.chromium.executable_path
        if not os.path.exists(chromium):
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1100, "height": 1500})
        page.set_default_timeout(120_000)
        page.on("dialog", lambda leaving: leaving.accept())
        yield page
        browser.close()


@contextmanager
def _server(folder):
    """`gpulib lab` on loopback, with nothing of this user's Jupyter settings or PATH."""
    home = folder / "jupyter"
    for name, settings in SETTINGS.items():
        file = home / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    options += ["--LabApp.extension_manager=readonly", "--LabApp.news_url="]
    process = spawn(
        [*GPULIB, "lab", "work", *options],
        cwd=folder,
        env=os.environ | dict.fromkeys(folders, str(home)) | {"PATH": os.defpath},
        stdin=subprocess.DEVNULL,
    )
    try:
        text = wait_for(lambda: "".join(f.read_text() for f in home.glob("jpserver-*.json")))
        yield json.loads(text)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):  # it can hang on a kernel that is still starting
            process.wait(15)
        kill(process)
