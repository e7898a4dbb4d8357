import gc
import threading
import weakref

from api.cli.serve import sweep
from tests.rig import wait_for


class Cycle:
    def __init__(self):
        self.itself = self


def test_a_cycle_that_has_outlived_a_collection_is_freed_by_the_sweep():
    cycle, stopped = Cycle(), threading.Event()
    gc.collect()
    alive = weakref.ref(cycle)
    del cycle
    threading.Thread(target=sweep, args=(0.01, stopped)).start()
    try:
        wait_for(lambda: alive() is None)
    finally:
        stopped.set()
