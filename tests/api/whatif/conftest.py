from pathlib import Path

import pytest
import yaml

from api.whatif.planner_input import read_planner_input
from api.whatif.summary import summarize_plan
from autoscaler.settings import Settings
from providers.clusterapi.scope import Scope


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def answer(*contents, **flags):
        paths = []
        for number, content in enumerate(contents):
            paths.append(content if isinstance(content, Path) else folder / f"file{number}")
            if not isinstance(content, Path):
                paths[-1].write_bytes(content if isinstance(content, bytes) else yaml.dump(content).encode())
        return summarize_plan(read_planner_input(list(map(str, paths)), Settings(**flags), Scope()))

    return answer
