import pytest

from api.sandbox.binaries import ASSETS_VARIABLE
from api.sandbox.control_plane import ControlPlane
from api.sandbox.errors import SandboxError


def test_a_program_that_fails_to_start_is_quoted_and_nothing_is_left(tmp_path, monkeypatch):
    for name, script in {"etcd": "exec sleep 1000", "kube-apiserver": "echo unknown flag; exit 3"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv(ASSETS_VARIABLE, str(tmp_path))
    plane = ControlPlane()
    with pytest.raises(SandboxError, match="kube-apiserver ended with status 3: unknown flag"), plane:
        pass
    assert not plane.folder.exists()
