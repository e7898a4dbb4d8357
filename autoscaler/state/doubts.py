"""The names under which the first release offered `unconfirmed_resizes` to provider plugins. They stay importable."""

from autoscaler.state.unconfirmed_resizes import NoVerdict, Relative
from autoscaler.state.unconfirmed_resizes import UnconfirmedResizes as Doubts

__all__ = ["Doubts", "NoVerdict", "Relative"]
