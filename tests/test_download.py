"""Against a server on localhost."""

import gzip
import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import odstkit
from odstkit.data.catalogue import DATASETS, Dataset, Remote


def archive():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        member = tarfile.TarInfo("food-101/meta/classes.txt")
        member.size = 4
        tar.addfile(member, io.BytesIO(b"pho\n"))
    return gzip.compress(file.getvalue(), mtime=0)  # Its checksum is in test ids, on which all workers must agree.


CONTENT = archive()
MD5, SHA256 = (f"{name}:{hashlib.new(name, CONTENT).hexdigest()}" for name in ("md5", "sha256"))


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404 if "gone" in self.path else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.server.asked.append(self.path)
        self.do_HEAD()
        self.wfile.write(CONTENT[:50] if "cut" in self.path else CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture
def offer(monkeypatch):
    """Makes food101 the only dataset, and serves it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for name in list(DATASETS):
            monkeypatch.setitem(DATASETS, name, Dataset("", DATASETS[name].places))

        def offer(name, checksum):
            DATASETS["food101"] = Dataset(
                "", ("food-101",), (Remote(f"http://127.0.0.1:{server.server_port}/{name}", checksum),)
            )
            return server.asked

        yield offer
        server.shutdown()


@pytest.mark.parametrize("checksum", [MD5, SHA256])
def test_a_download_is_checked_unpacked_and_not_repeated(offer, tmp_path, checksum):
    asked = offer("food.tar.gz", checksum)
    odstkit.download("food101")
    asked.clear()
    odstkit.download("food101")
    assert (tmp_path / "data/food-101/meta/classes.txt").read_text() == "pho\n" and not asked


def test_a_dataset_that_was_deleted_is_fetched_again(offer, tmp_path):
    offer("food.tar.gz", MD5)
    odstkit.download("food101")
    (tmp_path / "data/food-101").rename(tmp_path / "elsewhere")
    odstkit.download("food101")
    assert (tmp_path / "data/food-101/meta/classes.txt").exists()


@pytest.mark.parametrize(
    ("name", "checksum", "message"),
    [("cut.tar.gz", MD5, "cut off"), ("food.tar.gz", "md5:" + "0" * 32, "wrong checksum"), ("gone.tar.gz", MD5, "404")],
)
def test_a_failed_download_names_the_file_and_keeps_nothing(offer, tmp_path, name, checksum, message):
    offer(name, checksum)
    with pytest.raises(odstkit.OdstError, match=f"{name}.*{message}.*unpack it in {tmp_path / 'data'}"):
        odstkit.download("food101")
    assert not list((tmp_path / "data").iterdir())


def test_a_manifest_fetches_what_it_can_and_lists_the_rest(offer, tmp_path):
    offer("food.tar.gz", MD5)
    with pytest.raises(odstkit.OdstError, match=r"(?s)by hand.*tiny_images\.bin") as caught:
        odstkit.download("cifar10-4k-ti1m")
    assert (tmp_path / "data/food-101").is_dir() and "food" not in str(caught.value)
