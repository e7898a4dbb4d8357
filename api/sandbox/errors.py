"""Errors from starting a sandbox, in words that the user can act on."""

import importlib.util

from autoscaler.extras import how_to_install


class SandboxError(Exception):
    """The message names the cause and, where there is one, the remedy."""


def require_extra(module: str) -> None:
    """Raises unless a library of the demo extra is installed. The production install leaves those out."""
    if importlib.util.find_spec(module) is None:
        raise SandboxError(f"the sandbox needs {module}, from the demo extra; {how_to_install('demo')}")
