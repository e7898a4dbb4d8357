"""The tests that every provider passes, for a plugin's author to import. Only this package needs pytest."""

import pytest

pytest.register_assert_rewrite("autoscaler.conformance.suite")

from autoscaler.conformance.harness import Fault, Harness  # noqa: E402 - after the line above, for readable failures
from autoscaler.conformance.suite import ProviderSuite  # noqa: E402

__all__ = ["Fault", "Harness", "ProviderSuite"]
