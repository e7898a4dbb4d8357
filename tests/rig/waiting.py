"""Tests wait for outcomes, generously, instead of sleeping for a guessed time."""

import time


def wait_for(check, seconds=60, step=0.1):
    """The first true result of `check()`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(step)
    return result


def stays(check, seconds=2, step=0.1):
    """Fails as soon as `check()` is false."""
    __tracebackhide__ = True
    began = time.monotonic()
    while result := check():
        if time.monotonic() - began >= seconds:
            return
        time.sleep(step)
    raise AssertionError(f"became {result!r} after {time.monotonic() - began:.1f} s")
