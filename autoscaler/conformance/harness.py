"""What the suite needs from a simulated cloud: a view of its true state, and ways to make it misbehave."""

from collections.abc import Callable, Set
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Protocol

from autoscaler.client.limiter import Limiter
from autoscaler.provider import Provider


class Fault(Enum):
    DOWN = auto()
    """Every request fails as a server error would. Open watches are cut."""
    HANG = auto()
    """New requests get no answer until the fault ends."""
    LOSE_REPLY = auto()
    """The next write is applied, but its answer is an error that leaves the outcome unknown."""
    REFUSE = auto()
    """Writes get a definite rejection, such as "forbidden". Reads work."""
    NO_LAUNCH = auto()
    """A raised target brings no instance. A cloud that never launches by itself has nothing to do here."""


class Harness(Protocol):
    """The simulated cloud for one test. The cloud may outlive the test, and may hold groups that it did not add."""

    def add_group(self, min: int, max: int, running: int) -> str:
        """Make a group whose target is filled by `running` instances, and return its id. Called before `create`."""

    def create(self, limiter: Limiter, changed: Callable[[], None]) -> Provider:
        """A new provider for this cloud, not yet started."""

    def target(self, group: str) -> int:
        """The target as the cloud has it."""

    def instances(self, group: str) -> Set[str]:
        """The ids of the instances that have not been told to end, as the provider spells them."""

    def set_target(self, group: str, target: int) -> None:
        """Raise the target behind the provider's back."""

    def requests(self) -> int:
        """How many requests from this test's providers have arrived, failed ones included."""

    def writes(self) -> int:
        """How many of them were writes."""

    def fault(self, fault: Fault) -> AbstractContextManager[object]:
        """Misbehave inside the `with` block. Call `pytest.skip` for a fault that this cloud cannot have."""
