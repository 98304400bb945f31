import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fslbench import UserError
from fslbench.datasets.archive import Archive, PublishedFolder
from fslbench.datasets.download import PublishedFile

FILES = {"first": b"1" * 50_000, "second": bytes(range(256))}


def packed():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in {**FILES, "unlisted": b"x"}.items():
            entry = tarfile.TarInfo(f"set/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


TAR = packed()


def archive(url="http://127.0.0.1/set.tar.gz"):
    members = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    return Archive(url, hashlib.md5(TAR).hexdigest(), "set", "digits-sym50", members)


@pytest.fixture
def server(monkeypatch):
    """Serves its `replies` in turn, each of them announced with the true archive's length."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(TAR)))
            self.end_headers()
            self.wfile.write(self.server.replies.pop(0))

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.replies, httpd.address = [TAR], f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FSLBENCH_MIRROR", httpd.address)
        yield httpd
        httpd.shutdown()


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_downloads_once_with_a_progress_bar(server, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("FSLBENCH_MIRROR")
    source = archive(f"{server.address}/set.tar.gz")
    assert {name: source.read(name, tmp_path / "new") for name in FILES} == FILES
    assert tree(tmp_path / "new") == {f"set/{name}": content for name, content in FILES.items()}
    assert "set.tar.gz: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("reply", [b"<html>Please log in</html>", TAR[: len(TAR) // 2]], ids=["page", "half"])
def test_a_bad_download_leaves_nothing_and_a_retry_works(server, tmp_path, reply):
    server.replies.insert(0, reply)
    with pytest.raises(UserError, match="checksum"):
        archive().read("first", tmp_path)
    assert tree(tmp_path) == {}
    assert archive().read("first", tmp_path) == FILES["first"]


def test_a_single_file_is_fetched_once_and_checked(server, tmp_path):
    source = PublishedFile("http://127.0.0.1/labels.pt", hashlib.sha256(TAR).hexdigest())
    server.replies.insert(0, b"<html>Not found</html>")
    with pytest.raises(UserError, match=r"checksum.*put labels\.pt in"):
        source.read(tmp_path)
    assert tree(tmp_path) == {}
    assert source.read(tmp_path) == source.read(tmp_path) == TAR
    (tmp_path / "labels.pt").write_bytes(b"mine")
    with pytest.raises(UserError, match=r"labels\.pt is damaged"):
        source.read(tmp_path)
    assert tree(tmp_path) == {"labels.pt": b"mine"}


def test_offline_it_says_what_to_put_where(tmp_path):
    with pytest.raises(UserError) as error:
        archive().read("first", tmp_path)
    for part in ("set.tar.gz", "set/ (first, second)", str(tmp_path), "digits-sym50"):
        assert part in str(error.value)


def test_an_archive_that_is_already_there_is_used(tmp_path):
    (tmp_path / "set.tar.gz").write_bytes(TAR)
    assert archive().read("second", tmp_path) == FILES["second"]
    assert archive().read("second", tmp_path / "set") == FILES["second"]  # the unpacked folder, named directly
    assert (tmp_path / "set.tar.gz").read_bytes() == TAR


@pytest.mark.parametrize("name", ["set.tar.gz", "set/first"])
def test_a_damaged_file_is_named_and_kept(server, tmp_path, name):
    (tmp_path / "set").mkdir()
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(UserError, match=f"{name} is damaged"):
        archive().read("first", tmp_path)
    assert tree(tmp_path) == {name: b"mine"}


def test_filling_a_gap_overwrites_no_neighbour(server, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/second").write_bytes(b"mine")
    assert archive().read("first", tmp_path) == FILES["first"]
    assert (tmp_path / "set/second").read_bytes() == b"mine"


def test_a_whole_folder_appears_once_and_only_from_a_sound_download(server, tmp_path):
    published = PublishedFolder(f"{server.address}/set.tar.gz", hashlib.md5(TAR).hexdigest(), "set", "glyphs")
    server.replies[:] = [TAR[:100], TAR]
    with pytest.raises(UserError, match=r"could not download.*set/ in .*glyphs"):
        published.unpacked(tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())
    for place in ("data", "data", "data/set"):  # a further download would find no reply
        assert published.unpacked(tmp_path / place) == tmp_path / "data/set"
    assert tree(tmp_path / "data") == {f"set/{name}": content for name, content in {**FILES, "unlisted": b"x"}.items()}


def test_a_zip_without_a_published_checksum_is_checked_by_its_own(tmp_path):
    published, path = PublishedFolder("http://127.0.0.1/set.zip", None, "set", "glyphs"), tmp_path / "set.zip"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("set/first", FILES["first"])
    sound = path.read_bytes()
    for damaged, cause in ((sound[:30_000], "is damaged"), (sound.replace(b"1111", b"1112", 1), "Bad CRC")):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=cause):
            published.unpacked(tmp_path)
        assert [entry.name for entry in tmp_path.iterdir()] == ["set.zip"]
    path.write_bytes(sound)
    assert tree(published.unpacked(tmp_path)) == {"first": FILES["first"]}
