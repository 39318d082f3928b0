"""Against a server on localhost."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import odstkit
from odstkit.data.catalogue import DATASETS, Dataset, Remote
from odstkit.models.encoders import hub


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
    def do_GET(self):
        """The first reply for a file with "cut" in its name breaks off. One with "plain" knows no ranges."""
        wanted = "bytes=0-" if "plain" in self.path else self.headers.get("Range", "bytes=0-")
        start = int(wanted.removeprefix("bytes=").removesuffix("-"))
        self.server.asked.append(start)
        self.send_response(404 if "gone" in self.path else 416 if start == len(CONTENT) else 206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.end_headers()
        self.wfile.write(CONTENT[:50] if "cut" in self.path and len(self.server.asked) == 1 else CONTENT[start:])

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
    assert (tmp_path / "data/food-101/meta/classes.txt").read_text() == "pho\n"
    assert not asked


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
def test_a_failed_download_names_the_file_and_puts_nothing_in_place(offer, tmp_path, name, checksum, message):
    offer(name, checksum)
    with pytest.raises(odstkit.OdstError, match=f"{name}.*{message}.*unpack it in {tmp_path / 'data'}"):
        odstkit.download("food101")
    assert not list((tmp_path / "data").glob("[!.]*"))


@pytest.mark.parametrize(("name", "starts"), [("cut.tar.gz", [0, 50]), ("cut-plain.tar.gz", [0, 0])])
def test_an_interrupted_download_goes_on_where_it_stopped(offer, tmp_path, name, starts):
    asked = offer(name, MD5)
    with pytest.raises(odstkit.OdstError, match="cut off"):
        odstkit.download("food101")
    odstkit.download("food101")
    assert asked == starts
    assert (tmp_path / "data/food-101/meta/classes.txt").read_text() == "pho\n"
    assert not list(tmp_path.glob("data/.*.part"))


def test_a_download_that_was_interrupted_while_it_was_unpacked_is_not_fetched_again(offer, tmp_path):
    asked = offer("food.tar.gz", MD5)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/.food.tar.gz.part").write_bytes(CONTENT)
    odstkit.download("food101")
    assert asked == [len(CONTENT)]
    assert (tmp_path / "data/food-101/meta/classes.txt").exists()


SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
MODEL = dict.fromkeys([*SHARDS, "config.json", "preprocessor_config.json"], "{}")
MODEL["model.safetensors.index.json"] = json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))})


@pytest.mark.parametrize("missing", MODEL)
def test_a_model_whose_download_was_interrupted_is_completed(missing, tmp_path, monkeypatch):
    def snapshot(name, allow_patterns, local_files_only=False, **_):
        online.append(not local_files_only)
        patterns = [allow_patterns] if isinstance(allow_patterns, str) else allow_patterns
        if not local_files_only and any(fnmatch(missing, pattern) for pattern in patterns):
            (tmp_path / missing).write_text(MODEL[missing])
        return tmp_path

    online = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    for name in MODEL.keys() - {missing}:
        (tmp_path / name).write_text(MODEL[name])
    assert (hub.download.__wrapped__("some/model", None) / missing).exists()
    online.clear()
    hub.download.__wrapped__("some/model", None)
    assert not any(online)


def test_a_manifest_fetches_what_it_can_and_lists_the_rest(offer, tmp_path):
    offer("food.tar.gz", MD5)
    with pytest.raises(odstkit.OdstError, match=r"(?s)by hand.*tiny_images\.bin") as caught:
        odstkit.download("cifar10-4k-ti1m")
    assert (tmp_path / "data/food-101").is_dir()
    assert "food" not in str(caught.value)
