"""How to install one of Nodetide's extras, from wherever Nodetide itself came. No package index has it."""

import json
import shlex
import sys
from importlib.metadata import distribution
from urllib.parse import urlsplit
from urllib.request import url2pathname


def how_to_install(extra: str) -> str:
    """The end of an error message. Installers record the folder, wheel or git URL in `direct_url.json`."""
    origin = json.loads(distribution("nodetide").read_text("direct_url.json") or "{}")
    pip = [sys.executable, "-m", "pip", "install"]
    if "dir_info" in origin:
        editable = ["-e"] if origin["dir_info"].get("editable") else []
        arguments = [*editable, f"{url2pathname(urlsplit(origin['url']).path)}[{extra}]"]
    elif vcs := origin.get("vcs_info"):
        arguments = [f"nodetide[{extra}] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"]
    elif "archive_info" in origin:
        arguments = [f"nodetide[{extra}] @ {origin['url']}"]
    else:
        return f"in Nodetide's checkout, run: {shlex.join([*pip, f'.[{extra}]'])}"
    return f"run: {shlex.join([*pip, *arguments])}"
