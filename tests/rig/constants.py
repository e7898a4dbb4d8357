"""Runs the `nodetide` command with other values for some of its constants, so that no stall decides a test.

cluster.run_service(constants=LONG_HOLD)
"""

import json
import runpy
import sys
from importlib import import_module

from api.cli.serve import tune_interpreter

LONG_HOLD = {"autoscaler.client.bucket.LONGEST_HOLD": 60}
"""For checks of the limit at the server. Requests that a stall delays for longer than the hold may arrive together."""
SLOW_HANDOVER = {"api.cli.serve.STOP_WITHIN": 50, "autoscaler.client.lease.RELEASE_WITHIN": 20}
"""For checks that a stopping leader releases the Lease, which it gives up on after some seconds."""
QUICK_DELETIONS = {"autoscaler.planning.groups.slow_deletions.SLOW_DRAIN": 1}
"""For checks of what happens once a deletion counts as slow."""


def with_constants(constants):
    """The launcher that sets these constants and then runs the `nodetide` command."""
    return [sys.executable, "-P", __file__, json.dumps(constants)] if constants else []


if __name__ == "__main__":
    _, wanted, *sys.argv = sys.argv
    tune_interpreter()  # Or importing numpy starts threads, and one of them would die of the SIGTERM.
    for path, value in json.loads(wanted).items():
        module, _, name = path.rpartition(".")
        assert hasattr(import_module(module), name), f"there is no {path}"
        setattr(sys.modules[module], name, value)
    runpy.run_path(sys.argv[0], run_name="__main__")
