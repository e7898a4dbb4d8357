"""Runs the service as a process: its HTTP side, its signals and its exit."""

import gc
import logging
import os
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
"""Time for the last writes, and then for a token to release the Lease with, even at 1 qps."""
SWEEP_EVERY = 120.0
_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def tune_interpreter() -> None:
    """Call it before numpy is imported."""
    # Our matrices are small. A pool of BLAS threads would only cost memory, and spin under a CPU limit.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # While a plan is computed, a request needs the interpreter many times over, and waits this long for it each time.
    sys.setswitchinterval(0.001)
    # The caches hold many objects and no cycles, so frequent collections find nothing.
    gc.set_threshold(50_000, 20, 20)


def sweep(every: float, stopped: threading.Event) -> None:
    """A very large plan lasts long enough to be taken for long-lived, and Python would not look at it for hours."""
    while not stopped.wait(every):
        gc.collect()


def serve(settings: Settings) -> NoReturn:
    # Threads inherit the mask, so both signals wait for the main thread to ask for them.
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    tune_interpreter()

    from api.http.server import HttpSide
    from autoscaler.service import Service

    try:
        service = Service(settings)
    except (BadConfig, BadCredentials) as error:
        raise click.UsageError(str(error)) from error
    try:
        http = HttpSide(settings, service.client.limiter, lambda: service.events.dropped)
    except OSError as error:
        raise click.UsageError(f"--address={settings.address} cannot be used: {error}") from error

    def thread_died(death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "unknown"
        log.critical("the thread %r has died, so the health check now fails", name, exc_info=death.exc_value)
        service.crashed(name)

    threading.excepthook = thread_died
    # First, so that the probes hear of a crash even if another listener is its cause.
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
