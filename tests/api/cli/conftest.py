import logging
import threading

import pytest


@pytest.fixture(autouse=True)
def own_logging():
    """A command sets up logging for the whole process, which must not reach the tests that follow."""
    root = logging.getLogger()
    handlers, hook = root.handlers, threading.excepthook
    levels = {name: logging.getLogger(name).level for name in ("", "api", "autoscaler", "providers")}
    root.handlers = []
    yield
    for handler in root.handlers:
        handler.close()
    root.handlers, threading.excepthook = handlers, hook
    logging.captureWarnings(False)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
