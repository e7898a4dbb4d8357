"""The timing of leader election, and the least qps that it needs. The command line checks this at start."""

from dataclasses import dataclass

from autoscaler.client.bucket import LONGEST_HOLD
from autoscaler.settings import Settings


@dataclass(frozen=True)
class LeaseTimes:
    duration: float = Settings.leader_elect_lease_duration
    renew_deadline: float = Settings.leader_elect_renew_deadline
    retry_period: float = Settings.leader_elect_retry_period

    @classmethod
    def of(cls, settings: Settings) -> "LeaseTimes | None":
        """None if the service takes no Lease."""
        if not settings.leader_elect or settings.dry_run:
            return None
        return cls(
            settings.leader_elect_lease_duration,
            settings.leader_elect_renew_deadline,
            settings.leader_elect_retry_period,
        )

    def standby_period(self, qps: float) -> float:
        """Seconds between a standby's reads of the Lease. It reads twice per retry period, to make up for the time
        that a stopping leader spends on its last writes, but uses at most half of its request limit."""
        return min(self.retry_period, max(self.retry_period / 2, 2 / qps if qps > 0 else 0.0))

    def lowest_qps(self) -> float:
        """The least qps at which renewals use two tokens in three, and a failed one leaves time to read and retry."""
        spare = self.renew_deadline - self.retry_period
        return max(1.5 / self.retry_period, 3 / max(spare - LONGEST_HOLD, spare / 2))


def qps_too_low(qps: float, times: LeaseTimes) -> bool:
    """Whether a leader could not both keep the Lease and do its work. The deadline must exceed the retry period."""
    return 0 < qps < times.lowest_qps()
