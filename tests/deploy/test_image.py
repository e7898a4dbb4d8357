"""The commands that the Containerfile provides. No image is built here: its links are made again in a folder."""

import re
import subprocess

import pytest

from tests.deploy.chart import DEPLOY
from tests.rig.service import COMMAND, clean_environment


@pytest.mark.parametrize("command", ["/cluster-autoscaler", "./cluster-autoscaler", "/usr/bin/cluster-autoscaler"])
def test_each_command_of_upstreams_deployments_starts_nodetide(tmp_path, command):
    final_stage = (DEPLOY / "Containerfile").read_text().rpartition("\nFROM ")[2]
    for name in re.findall(r"ln -s /opt/nodetide/bin/nodetide /(\S+)", final_stage):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(COMMAND)
    (workdir,) = re.findall(r"^WORKDIR /(.*)", final_stage, re.MULTILINE)

    program = f"{tmp_path}{command}" if command.startswith("/") else command
    output = subprocess.check_output([program, "--version"], cwd=tmp_path / workdir, env=clean_environment(tmp_path))

    assert output.startswith(b"nodetide ")
