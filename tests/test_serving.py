"""The servers of `odstkit curate` and `odstkit lab`, on machines that are set up otherwise. No browser is needed."""

import json
import os
import platform
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from children import Child
from jupyter_server.serverapp import ServerApp

from odstkit.api import lab, serving

PAGE_THAT_NAMES_ITS_PYTHON = """
import sys
from odstkit.api import serving

serving.PROGRAM = "import sys; open(%r, 'w').write(sys.executable)" % sys.argv[2]
serving.serve(sys.argv[1], browser=False)
"""


@pytest.fixture
def another_python(tmp_path, monkeypatch):
    """The kernel "python3" is some other program, as after `ipykernel install --user` in another environment."""
    spec = tmp_path / "jupyter/kernels/python3/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": ["another-python"], "display_name": "Python 3", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))


def status_of(address, host):
    parts = urlsplit(address)
    connection = HTTPConnection(parts.netloc, timeout=60)
    connection.request("GET", f"/?{parts.query}", headers={"Host": f"{host}:{parts.port}"})
    with connection.getresponse() as reply:
        reply.read()
        return reply.status


def test_the_page_runs_this_python_under_a_long_tmpdir_and_answers_only_to_localhost(run, another_python, tmp_path):
    (long := tmp_path / ("long" * 20)).mkdir()
    server = Child(PAGE_THAT_NAMES_ITS_PYTHON, run.path, tmp_path / "python", TMPDIR=str(long))
    try:
        while not Path(".children.log").exists() or "Ctrl+C" not in server.output:
            assert server.process.is_alive(), server.output
            time.sleep(0.05)
        address = server.output.partition("Open ")[2].split()[0]
        assert status_of(address, "elsewhere.invalid") == 403
        assert status_of(address, "localhost") == 200, server.output
        assert Path("python").read_text() == sys.executable
    finally:
        server.process.terminate()
        server.wait()


def test_sockets_lie_in_the_temporary_folder_unless_its_path_is_too_long(monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: True)
    monkeypatch.setattr(os.path, "realpath", str)
    monkeypatch.setattr(tempfile, "tempdir", "/scratch")
    assert serving.socket_folder() == (None if os.name == "nt" else "/scratch")
    monkeypatch.setattr(tempfile, "tempdir", "/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T")
    assert serving.socket_folder() == (None if os.name == "nt" else "/tmp")


def test_the_labs_kernel_is_this_python(another_python, monkeypatch):
    command = []
    monkeypatch.setattr(lab, "become", command.extend)
    lab.open_lab(Path("lab"), [])
    server = ServerApp()
    server.parse_command_line(command[command.index("jupyterlab") + 1 :])
    assert server.kernel_spec_manager_class().get_kernel_spec("python3").argv[0] == sys.executable


@pytest.mark.skipif(os.name == "nt", reason="imitates WSL's programs by shell scripts")
def test_under_wsl_the_page_opens_in_windows(tmp_path, monkeypatch):
    for name, line in {"wslpath": 'echo "W:$2"', "explorer.exe": 'echo "$1" > opened; exit 1'}.items():
        Path(name).write_text(f"#!/bin/sh\n{line}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "release", lambda: "5.15.167.4-microsoft-standard-WSL2")
    serving.open_in_browser(Path("/tmp/open.html"))
    assert Path("opened").read_text() == "W:/tmp/open.html\n"
