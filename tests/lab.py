"""Real JupyterLab on localhost, driven in headless Chromium. The tests and the widget benchmark share it."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = {
    "notification": {"fetchNews": "false", "checkForUpdates": False},
    "themes": {"theme": "JupyterLab Light"},
}


class Lab:
    def __init__(self, folder, server, browser):
        self.folder, self.url, self.token, self.browser = folder, server["url"], server["token"], browser

    def api(self, path, method="GET", token=True):
        headers = {"Authorization": f"token {self.token}"} if token else {}
        request = urllib.request.Request(f"{self.url}api/{path}", method=method, headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.loads(reply.read() or "null")

    def open(self, name, *cells, width=1500, height=1300):
        """A page with the notebook `name`, written first if cells are given, once its kernel is idle."""
        if cells:
            notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
            notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
            nbformat.write(notebook, self.folder / f"{name}.ipynb")
        page = self.browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(90_000)
        page.goto(f"{self.url}lab/workspaces/w{time.monotonic_ns()}/tree/{name}.ipynb?token={self.token}")
        page.wait_for_selector(".jp-Notebook .jp-Cell")
        page.wait_for_selector(".jp-StatusBar-TextItem:has-text('| Idle')")
        return page

    def close_kernels(self):
        for session in self.api("sessions"):
            self.api(f"sessions/{session['id']}", "DELETE")


def execute(page, command, **arguments):
    page.evaluate("([name, given]) => { window.jupyterapp.commands.execute(name, given) }", [command, arguments])


def run_cell(page, number):
    page.evaluate("n => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = n }", number)
    execute(page, "notebook:run-cell")


@contextmanager
def jupyterlab(folder: Path):
    """Started by `odstkit lab`, with settings of its own."""
    from playwright.sync_api import sync_playwright

    home = folder / ".jupyter"
    settings = home / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    for name, values in QUIET.items():
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(values))
    config = {"LabApp": {"expose_app_in_browser": True, "news_url": None}}
    (home / "jupyter_lab_config.json").write_text(json.dumps(config))
    places = {"JUPYTER_CONFIG_DIR": str(home), "JUPYTER_RUNTIME_DIR": str(home / "runtime"), "IPYTHONDIR": str(home)}
    shutil.rmtree(home / "runtime", ignore_errors=True)
    command = [sys.executable, "-m", "odstkit", "lab", str(folder), "--no-browser"]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | places, stdout=log, stderr=log)
    try:
        while not (found := list(home.glob("runtime/jpserver-*.json"))) or not found[0].read_text().endswith("}"):
            assert process.poll() is None, (home / "log").read_text()
            time.sleep(0.2)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
            yield Lab(folder, json.loads(found[0].read_text()), browser)
    finally:
        process.terminate()
        process.wait()
