"""The programs that check what is under deploy/, fetched as the control plane's are."""

import os
import shutil
from pathlib import Path

import pytest

from api.sandbox.binaries import ASSETS_VARIABLE, fetch

_PACKAGES = {
    "helm": "kubernetes-helm",
    "kubectl": "kubernetes-client=1.34",
    "kustomize": "kustomize",
    "prometheus": "prometheus",
}


def tool(name):
    return Path(shutil.which(name, path=os.environ.get(ASSETS_VARIABLE, "")) or fetch([_PACKAGES[name]]) / name)


def lacking(what):
    """A program on PATH that a developer's machine may lack, but that CI must have."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def on_path(name):
    return shutil.which(name) or lacking(f"there is no {name} on PATH")
