"""With this folder on its PYTHONPATH, threads of a process get a SystemExit, which `except Exception` does not catch.

It strikes those whose name starts with the text in the file DOOMED_FILE, at their next call into the product.
"""

import os
import threading
from pathlib import Path

_doomed = Path(os.environ["DOOMED_FILE"])
_BOOKKEEPING = ("_run", "run")


def _strike(frame, event, _):
    ours = event == "call" and frame.f_globals.get("__name__", "").startswith(("autoscaler.", "api."))
    armed = ours and frame.f_code.co_name not in _BOOKKEEPING and _doomed.exists()
    if armed and threading.current_thread().name.startswith(_doomed.read_text()):
        raise SystemExit("a fault that the test has put in")


threading.setprofile(_strike)
