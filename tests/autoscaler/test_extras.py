import json
from types import SimpleNamespace

import pytest

from autoscaler import extras


@pytest.mark.parametrize(
    ("origin", "ending"),
    [
        ({"url": "file:///my%20src", "dir_info": {"editable": True}}, "install -e '/my src[aws]'"),
        ({"url": "file:///n.whl", "archive_info": {}}, "install 'nodetide[aws] @ file:///n.whl'"),
        (
            {"url": "https://git.example/n", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "install 'nodetide[aws] @ git+https://git.example/n@abc'",
        ),
        ({}, "install '.[aws]'"),
    ],
)
def test_an_extra_comes_from_where_nodetide_came(monkeypatch, origin, ending):
    monkeypatch.setattr(extras, "distribution", lambda _: SimpleNamespace(read_text=lambda _: json.dumps(origin)))
    assert extras.how_to_install("aws").endswith(ending)
