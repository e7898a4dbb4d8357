"""Why no group grows for some pods. Groups that share a reason are handled as one, since stuck pods stay for days."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from autoscaler.model.plan import Verdict
from autoscaler.model.reasons import Reason, Why
from autoscaler.planning.limits import Limits
from autoscaler.planning.misses import TOLERATED
from autoscaler.planning.offers import Offer
from autoscaler.planning.scene import Scene
from autoscaler.scheduling.bits import Mask, members
from autoscaler.scheduling.fit import Fit


class Refusals:
    """It holds for as long as the limits stay as they are. The board's first slots are the offers' probes."""

    def __init__(self, scene: Scene, offers: Sequence[Offer], limits: Limits, shunned: Mask) -> None:
        self._shunned = shunned
        self._probes = (1 << len(offers)) - 1
        self._names = cache(lambda groups: tuple(sorted(offers[index].state.id for index in members(groups))))
        self._full: defaultdict[Reason, Mask] = defaultdict(int)
        for index, offer in enumerate(offers):
            if reason := limits.why_full(offer.state):
                self._full[reason] |= 1 << index
        unknown = tuple(sorted(state.id for state in scene.groups.values() if not state.template))
        self._unknown = ((Reason(Why.NO_TEMPLATE), unknown),) if unknown else ()

    def verdict(self, fit: Fit, barred: Mask) -> Verdict:
        ruled_out: defaultdict[Reason, Mask] = defaultdict(int)
        unexplained = self._probes
        for reason, groups in self._reasons(fit, barred):
            if groups := groups & unexplained:
                ruled_out[reason] |= groups
                unexplained ^= groups
        named = ((reason, self._names(groups)) for reason, groups in ruled_out.items())
        return Verdict(fit.left.pods, Reason(Why.NO_GROUP), (*named, *self._unknown))

    def _reasons(self, fit: Fit, barred: Mask) -> Iterator[tuple[Reason, Mask]]:
        """The most telling come first."""
        yield from fit.obstacles(self._probes)
        yield from self._full.items()
        yield Reason(Why.EMPTY_ZONE), self._shunned
        yield Reason(Why.FRUITLESS, have=TOLERATED + 1), barred
        yield Reason(Why.DISTURBS), self._probes
