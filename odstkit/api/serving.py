"""Serve a search or a run as a page with no code. Voilà runs the widgets, on this machine only and behind a token."""

import logging
import os
import platform
import secrets
import shutil
import subprocess
import tempfile
import webbrowser
from pathlib import Path
from threading import Thread

import nbformat

from odstkit.api.lab import ThisPython
from odstkit.curate.folder import SearchFolder, is_search
from odstkit.errors import OdstError
from odstkit.progress import say
from odstkit.runs.folder import RunFolder
from odstkit.storage.files import write_text

HOST, PORT = "127.0.0.1", 8866
PROGRAM = """
import os
from odstkit.widgets.page import page_for

os.chdir(os.environ["ODSTKIT_PAGE_CWD"])
page_for(os.environ["ODSTKIT_PAGE"])
"""
"""The served notebook's one cell. Paths reach it through the environment, so that none is run as code."""
CONTENT_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob: ws:; frame-ancestors 'none'"
"""The page loads nothing from elsewhere, although Voilà's template asks for icons."""
LOADING = b"`Executing ${cell_index} of ${cell_count}`", b"`Reading the images. This takes a moment...`"
"""What Voilà says while the page loads, and what is said instead."""
IDLE_SECONDS = 120
"""A page load starts a kernel. One whose page is closed ends after this long."""
LONGEST_SOCKET_FOLDER = 36
"""A socket's path may have 103 bytes on macOS, and Jupyter's own names take up to 67 of them."""


def socket_folder() -> str | None:
    """A folder for the kernels' Unix sockets, which other users cannot listen to. None if they must use TCP."""
    if os.name == "nt":
        return None
    for folder in map(os.path.realpath, (tempfile.gettempdir(), "/tmp")):
        if len(os.fsencode(folder)) <= LONGEST_SOCKET_FOLDER and os.access(folder, os.W_OK):
            return folder
    return None


def open_in_browser(page: Path) -> None:
    """Open a local file. Under WSL the browser runs in Windows, so it is given the file's Windows path."""
    if "microsoft" in platform.release().lower() and shutil.which("wslpath") and shutil.which("explorer.exe"):
        path = subprocess.run(["wslpath", "-w", page], capture_output=True, text=True).stdout.strip()
        subprocess.run(["explorer.exe", path])  # Its status is 1 even when it succeeds.
    else:
        webbrowser.open(page.as_uri())


def serve(folder: str | Path, port: int | None = None, browser: bool = True) -> None:
    """Serve the page until interrupted. Without a `port`, the first free one from 8866 is used."""
    from jupyter_server.base.handlers import JupyterHandler
    from tornado.web import HTTPError, OutputTransform, RequestHandler, authenticated
    from traitlets.config import Config
    from voila.app import Voila

    path = Path(folder).expanduser().absolute()
    token = secrets.token_hex(24)
    if is_search(path):  # Reading the record reports damage here, and not later in the browser.
        SearchFolder(path).record()
    elif (path / "run.json").exists():
        RunFolder(path).info()
    else:
        raise OdstError(f"{path} is neither a search nor a run. Check the path, or start one with `odstkit find`.")
    if port is not None and not 1 <= port <= 65535:
        raise OdstError(f"A port is a number from 1 to 65535, not {port}.")
    os.environ.update(ODSTKIT_PAGE=str(path), ODSTKIT_PAGE_CWD=str(Path.cwd()))

    class Refusal(RequestHandler):
        def prepare(self) -> None:
            self.set_status(403)
            self.finish("Open the whole address that odstkit curate printed. Its token is new after each start.")

    class Report(JupyterHandler):
        @authenticated
        def get(self) -> None:
            if not (path / "report.html").is_file():
                raise HTTPError(404)
            self.set_header("Content-Security-Policy", f"sandbox; {CONTENT_POLICY}")
            self.finish((path / "report.html").read_bytes())

    class LoadingText(OutputTransform):
        def transform_chunk(self, chunk: bytes, finishing: bool) -> bytes:
            return chunk.replace(*LOADING)

    class Page(Voila):
        def init_handlers(self) -> list[object]:
            """Add the report, and replace Jupyter's login form, where a request without the token ends up."""
            return [("/login", Refusal), ("/report", Report), *super().init_handlers()]

        def launch_browser(self) -> None:
            """Print and open the address with its token. Voilà calls this once it listens."""
            self.app.add_transform(LoadingText)
            address = f"http://{HOST}:{self.port}/?token={token}"
            say(f"Open {address}\nEvery confirmed page is saved at once. Press Ctrl+C here to stop.")
            if browser:  # Through a private file, since other users of this machine can read a command line.
                start = Path(home, "open.html")
                write_text(start, f'<meta http-equiv="refresh" content="0;url={address}">')
                Thread(target=open_in_browser, args=[start], daemon=True).start()

        def load_config_file(self, *_args: object, **_options: object) -> None:
            """Load nothing: a file in the working folder must not run code, or open the page to other machines."""

        def exit(self, _status: object = 0) -> None:
            raise OdstError(f"The port {self.port} is taken, or not allowed. Choose another with --port.")

    with tempfile.TemporaryDirectory() as home:
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(PROGRAM)])
        notebook.metadata = {"title": "odstkit", "kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(notebook, Path(home, "page.ipynb"))
        config = Config()
        config.Voila.update(ip=HOST, port=port or PORT, port_retries=0 if port else 50, token=token, auto_token=False)
        config.Voila.update(open_browser=True, log_level="ERROR")
        headers = {"Content-Security-Policy": CONTENT_POLICY}
        config.Voila.tornado_settings = {"headers": headers, "allow_remote_access": False}
        sockets = socket_folder()
        if sockets:
            config.Voila.connection_dir_root, config.KernelManager.transport = sockets, "ipc"
        logging.getLogger("tornado").setLevel(logging.ERROR)
        config.VoilaConfiguration.update(file_allowlist=[], show_tracebacks=True, kernel_spec_manager_class=ThisPython)
        config.MappingKernelManager.update(cull_idle_timeout=IDLE_SECONDS, cull_interval=30)
        server = Page.instance(config=config)
        server.initialize([str(Path(home, "page.ipynb"))])
        server.log.addFilter(lambda record: "no available port" not in record.getMessage())
        server.start()
