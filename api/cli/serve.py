"""Runs the service as a process: its HTTP server, its signal handling and its exit."""

import ctypes
import gc
import itertools
import logging
import os
import platform
import signal
import sys
import threading
import time
from typing import NoReturn

import click

from autoscaler.client.errors import BadCredentials
from autoscaler.provider import BadConfig
from autoscaler.settings import Settings

log = logging.getLogger(__name__)

STOP_WITHIN = 4.6
"""Seconds allowed for shutdown: enough for the last writes and for releasing the Lease, even at 1 qps."""
SWEEP_EVERY = 10.0
SWEEPS_PER_COLLECTION = 12
"""A full garbage collection walks every cached object, so only one sweep in this many makes one."""
_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def tune_interpreter() -> None:
    """Tunes threads and garbage collection for the service. Call it before numpy is imported."""
    # Our matrices are small. A pool of BLAS threads would only cost memory, and spin under a CPU limit.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # During planning, a request thread needs the GIL many times, and waits this long each time.
    sys.setswitchinterval(0.001)
    # The caches hold many objects and no cycles, so frequent collections find nothing.
    gc.set_threshold(50_000, 20, 20)
    # glibc gives threads heaps of their own, and each stays as large as it ever was. Under the GIL, one is enough.
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def sweep(every: float, stopped: threading.Event) -> None:
    """Frees memory regularly, and gives it back to the operating system."""
    for number in itertools.count(1):
        if stopped.wait(every):
            return
        # A large plan reaches the oldest generation, which Python may not visit for hours.
        if number % SWEEPS_PER_COLLECTION == 0:
            gc.collect()
        # By itself, glibc gives back only the free pages at the very end of its heap. Each loop touches other free
        # pages, so without frequent trims the whole heap stays resident, at the size of the largest burst so far.
        if _GLIBC:
            _GLIBC.malloc_trim(0)


def serve(settings: Settings) -> NoReturn:
    # Threads inherit the mask, so only the main thread's sigwait receives these signals.
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    tune_interpreter()

    from api.http.server import HttpServer
    from autoscaler.service import Service

    try:
        service = Service(settings)
    except (BadConfig, BadCredentials) as error:
        raise click.UsageError(str(error)) from error
    try:
        http = HttpServer(settings, service.client.limiter, lambda: service.events.dropped)
    except OSError as error:
        raise click.UsageError(f"--address={settings.address} cannot be used: {error}") from error

    def thread_died(death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "unknown"
        log.critical("the thread %r has died, so the health check now fails", name, exc_info=death.exc_value)
        service.crashed(name)

    threading.excepthook = thread_died
    # The first listener, so that the health probes report a crash even if another listener caused it.
    service.listeners.insert(0, http.publish)
    service.start()
    http.start()
    stopped = threading.Event()
    threading.Thread(target=sweep, args=(SWEEP_EVERY, stopped), name="sweep", daemon=True).start()

    log.info("stopping on %s", signal.Signals(signal.sigwait(_SIGNALS)).name)
    stopped.set()
    stopping = threading.Thread(target=service.stop, name="stop", daemon=True)
    deadline = time.monotonic() + STOP_WITHIN
    stopping.start()
    http.close()
    stopping.join(deadline - time.monotonic())
    logging.shutdown()
    # An ordinary exit would wait for every worker, and one may be inside a call that hangs.
    os._exit(0)
