"""Fetching is tried on a channel of one tiny package, made here."""

import hashlib
import io
import json
import platform
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from api.sandbox.binaries import ASSETS_VARIABLE, control_plane_program, fetch
from api.sandbox.errors import SandboxError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    return tmp_path / "cache"


@pytest.fixture
def channel(tmp_path):
    folder = tmp_path / "channel" / "noarch"
    folder.mkdir(parents=True)
    record = {"name": "greeter", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch", "depends": []}
    files = {"info/index.json": json.dumps(record), "info/files": "bin/greet\n", "bin/greet": "#!/bin/sh\necho hello\n"}
    package = folder / "greeter-1-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    record["sha256"] = hashlib.sha256(package.read_bytes()).hexdigest()
    (folder / "repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    return folder.parent.as_uri()


def greeting(folder):
    return subprocess.check_output([folder / "greet"], text=True)


def test_callers_side_by_side_fetch_once(channel, capsys):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: greeting(fetch(["greeter"], channel)), range(4)))
    assert answers == ["hello\n"] * 4
    assert capsys.readouterr().err.count("Fetching greeter") == 1


def test_a_filled_cache_needs_no_channel(channel, tmp_path):
    assert fetch(["greeter"], channel) == fetch(["greeter"], (tmp_path / "nowhere").as_uri())


def test_an_interrupted_fetch_is_done_again(channel):
    folder = fetch(["greeter"], channel)
    (folder.parent / "complete").unlink()
    (folder / "greet").unlink()
    assert greeting(fetch(["greeter"], channel)) == "hello\n"


def test_a_package_that_cannot_be_had_is_named_in_one_line(channel):
    with pytest.raises(SandboxError, match=r"^cannot fetch absent from [^\n]+$"):
        fetch(["absent"], channel)


def test_a_cache_that_cannot_be_written_is_named(channel, cache):
    cache.write_text("a file")
    with pytest.raises(SandboxError, match="set XDG_CACHE_HOME"):
        fetch(["greeter"], channel)


def test_without_the_demo_extra_the_error_says_how_to_get_it(channel, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"pip install .*\[demo\]"):
        fetch(["greeter"], channel)


def test_on_another_platform_the_error_names_the_supported_one(channel, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(SandboxError, match=f"Linux on x86_64 only.*Darwin.*{ASSETS_VARIABLE}"):
        fetch(["greeter"], channel)


def test_an_assets_folder_is_the_only_place_looked_in(tmp_path, cache, monkeypatch):
    (tmp_path / "etcd").touch(0o755)
    monkeypatch.setenv(ASSETS_VARIABLE, str(tmp_path))
    assert control_plane_program("etcd") == tmp_path / "etcd"
    with pytest.raises(SandboxError, match="no kube-apiserver in"):
        control_plane_program("kube-apiserver")
    assert not cache.exists()
