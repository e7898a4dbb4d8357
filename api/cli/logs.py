"""Logs as text or JSON, one line a record, so that text from the cluster cannot forge a line or drive a terminal."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler

from click import UsageError

from autoscaler.settings import Settings

log = logging.getLogger(__name__)

# The Cluster Autoscaler's chart passes --v=4 by default, and an idle service should be silent at that level.
DEBUG_VERBOSITY = 5
_OWN = ("api", "autoscaler", "providers")
# These libraries log only warnings and above: their debug output has request headers, and so credentials.
_LIBRARIES = ("boto3", "botocore", "grpc", "kubernetes", "urllib3", "uvicorn")


def one_line(text: str) -> str:
    """The text with line breaks and other unprintable characters escaped."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return one_line(f"{moment.replace('+00:00', 'Z')} {record.levelname} {super().format(record)}")


class JsonFormatter(logging.Formatter):
    """`ts`, `msg` and `err` mean what they do in the JSON logs of Kubernetes' own components."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "ts": round(record.created * 1000, 3),
            "level": record.levelname.lower(),
            "logger": record.name,
            "msg": record.getMessage(),
        }
        if record.exc_info:
            entry["err"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging(settings: Settings) -> None:
    """Raises UsageError when the log file cannot be opened."""
    console = logging.StreamHandler(sys.stderr)
    handlers: list[logging.Handler] = [console]
    to_file = bool(settings.log_file) and not settings.logtostderr
    if to_file:
        try:
            handlers.append(WatchedFileHandler(settings.log_file, encoding="utf-8"))
        except OSError as error:
            raise UsageError(f"--log-file: cannot open {settings.log_file}: {error.strerror}") from None
        if not settings.alsologtostderr and settings.stderrthreshold > 0:
            console.setLevel(logging.INFO + 10 * settings.stderrthreshold)
    for handler in handlers:
        handler.setFormatter(JsonFormatter() if settings.logging_format == "json" else TextFormatter())
    logging.basicConfig(level=logging.INFO, handlers=handlers, force=True)
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure
    for name in _OWN:
        logging.getLogger(name).setLevel(logging.DEBUG if settings.v >= DEBUG_VERBOSITY else logging.NOTSET)
    for name in _LIBRARIES:
        logging.getLogger(name).setLevel(logging.WARNING)
    if not to_file and (settings.log_file or not settings.logtostderr):
        log.warning("logging to standard error: a file takes both --log-file and --logtostderr=false")


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    log.error("thread %s failed", failure.thread and failure.thread.name, exc_info=failure.exc_value)
