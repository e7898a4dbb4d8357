"""Finds the control plane's programs, fetching conda-forge's builds on first use so that only Python is needed."""

import asyncio
import os
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from api.sandbox.errors import SandboxError, require_extra

ASSETS_VARIABLE = "KUBEBUILDER_ASSETS"
CONTROL_PLANE_PACKAGES = ("kubernetes-server=1.34", "etcd")


def control_plane_program(name: str) -> Path:
    folder = os.environ.get(ASSETS_VARIABLE) or fetch(CONTROL_PLANE_PACKAGES)
    found = shutil.which(name, path=folder)
    if found is None:
        raise SandboxError(f"there is no {name} in {folder}: point {ASSETS_VARIABLE} at a folder that holds it")
    return Path(found).absolute()


def fetch(packages: Sequence[str], channel: str = "conda-forge") -> Path:
    """The folder that holds the programs of these conda packages. Only the first call uses the network."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SandboxError(
            f"programs are fetched for Linux on x86_64 only, and this is {platform.system()} on {platform.machine()}: "
            f"point {ASSETS_VARIABLE} at a folder with etcd, kube-apiserver, kube-scheduler and kube-controller-manager"
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "nodetide"
    prefix = cache / re.sub(r"[^\w.]+", "-", " ".join(sorted(packages)))
    try:
        _install_once(packages, channel, prefix)
    except OSError as error:
        raise SandboxError(f"cannot use the cache in {cache} ({error.strerror}): set XDG_CACHE_HOME") from error
    return prefix / "bin"


def _install_once(packages: Sequence[str], channel: str, prefix: Path) -> None:
    import fcntl  # Absent on Windows, which has to get as far as the message about platforms.

    complete = prefix / "complete"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return
        require_extra("rattler")
        shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted call left behind.
        print(f"Fetching {', '.join(packages)} into {prefix}", file=sys.stderr)
        asyncio.run(_install(packages, channel, prefix))
        complete.touch()


async def _install(packages: Sequence[str], channel: str, prefix: Path) -> None:
    import rattler

    downloads = prefix.parent / "downloads"
    try:
        records = await rattler.solve(
            [channel],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    except Exception as error:  # Rattler's errors have no base class of their own.
        cause = " ".join(str(error).split())
        raise SandboxError(f"cannot fetch {', '.join(packages)} from {channel}: {cause}") from error
