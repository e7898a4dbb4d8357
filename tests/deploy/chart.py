"""Runs Helm on the chart."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.api.cli.parsing import parse
from tests.rig import tool

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "chart"


class HelmError(Exception):
    pass


def helm(*words, **values):
    values = {"image": {"repository": "nodetide"}, **values}
    command = [tool("helm"), *words, "--values=-"]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def render(**values):
    return list(filter(None, yaml.safe_load_all(helm("template", "nodetide", CHART, "-n", "kube-system", **values))))


def only(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def pod_spec(objects):
    return only(objects, "Deployment")["spec"]["template"]["spec"]


def settings_of(objects):
    settings, warnings = parse(*pod_spec(objects)["containers"][0]["args"])
    assert not warnings
    return settings
