"""With this folder on its PYTHONPATH, a process's wall clock is off by the seconds in the file CLOCK_OFFSET_FILE.

The monotonic clock is left alone, as when an operator or NTP sets the time. Debian's libfaketime cannot do that for
Python: it makes `time.sleep` fail. Each request says when it truly left, in the header `Left-At`.
"""

import os
import time
from http.client import HTTPConnection
from pathlib import Path

_true_time, _offset = time.time, Path(os.environ["CLOCK_OFFSET_FILE"])
time.time = lambda: _true_time() + float(_offset.read_text())
_end_headers = HTTPConnection.endheaders


def _stamp_and_end_headers(connection, *args, **options):
    connection.putheader("Left-At", repr(_true_time()))
    _end_headers(connection, *args, **options)


HTTPConnection.endheaders = _stamp_and_end_headers
