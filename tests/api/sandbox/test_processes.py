import os
import signal
import subprocess
import sys

import pytest

PARENT = """
import signal, sys, time
from pathlib import Path
from api.sandbox.processes import Child
signal.signal(signal.SIGINT, signal.default_int_handler)
child = Child(["/bin/sh", "-c", "echo started; exec sleep 1000"], Path(sys.argv[1]), env={})
time.sleep(1000)
"""


@pytest.mark.timeout(60)
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_child_ends_with_its_parent(tmp_path, ending):
    log = tmp_path / "log"
    os.mkfifo(log)  # It reads as ended once the last process that could write to it is gone.
    with subprocess.Popen([sys.executable, "-c", PARENT, log]) as parent, log.open() as output:
        first = output.readline()
        parent.send_signal(ending)
        assert (first, output.read()) == ("started\n", "")
