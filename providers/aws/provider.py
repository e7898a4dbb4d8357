"""Lists Auto Scaling groups as node groups, and resizes them."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from autoscaler.client.limiter import Priority
from autoscaler.model.groups import PRICE_ANNOTATION, InstanceState, NodeGroup, Pause
from autoscaler.model.health import Problem
from autoscaler.polling import Listing, PollingProvider
from autoscaler.provider import Conflict, ProviderError, Refused
from providers.aws import asg
from providers.aws.activities import LaunchFailures, ended_at, finished, launching_instances
from providers.aws.drift import DriftFinder
from providers.aws.group_filter import GroupFilter
from providers.aws.node_templates import NodeTemplates, PredictedTemplate
from providers.aws.prices import Offer, PriceList
from providers.aws.session import AwsClient, replied_at

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import ActivityTypeDef, AutoScalingGroupTypeDef

_MAX_PER_GROUP_QUERIES = 5
"""Up to this many groups are asked for their activities one by one. AWS warns that an account-wide query is slow."""
_ACTIVITY_PAGES = 10


class _WouldUnbalance(Conflict):
    def __init__(self, kept: Set[str]) -> None:
        super().__init__(f"{min(kept)} stays: {asg.WOULD_UNBALANCE}")
        self.kept = kept


class AwsProvider(PollingProvider):
    def __init__(
        self,
        aws: AwsClient,
        group_filter: GroupFilter,
        changed: Callable[[], None],
        *,
        busy: float,
        replaces_drifted: bool,
    ) -> None:
        super().__init__("aws", changed, busy=busy)
        self._aws, self._filter = aws, group_filter
        self._templates = NodeTemplates(aws, recovered=lambda: self.refresh_within(0))
        self._failures = LaunchFailures()
        self._price_list = PriceList(aws, changed=lambda: self.refresh_within(0))
        self._drift_finder = DriftFinder(aws, will_replace=replaces_drifted)
        self._offers: Mapping[str, Offer] = {}
        self._drift: Mapping[str, str] = {}
        self._predictions: Mapping[str, PredictedTemplate] = {}
        self._parsed: dict[str, asg.ParsedGroup] = {}
        """The latest description of each group. It is fresh during a write, since every write reads its group first."""

    def start(self) -> None:
        super().start()
        self._price_list.start()

    def list_groups(self) -> Listing:
        found: dict[str, AutoScalingGroupTypeDef] = {}
        parsed_groups: dict[str, asg.ParsedGroup] = {}
        problems: list[Problem] = []
        for query in self._filter.queries():
            for name, description, at in self._describe(query, Priority.REFRESH):
                found[name] = description
                try:
                    parsed_groups[name] = self._read(description, at)
                except Refused as refusal:
                    problems.append(Problem(name, f"not managed: {refusal}"))
                except KeyError as field:
                    problems.append(Problem(name, f"not managed: AWS's description of it lacks {field}"))
        self._failures.keep_only(parsed_groups.keys())
        for name in self._parsed.copy().keys() - parsed_groups.keys():
            del self._parsed[name]
        problems += (Problem(name, "no such Auto Scaling group") for name in self._filter.named if name not in found)

        short = [name for name, one in parsed_groups.items() if one.group.unfilled(one.group.target)]
        try:
            self._find_failed_launches(short)
        except ProviderError as error:
            problems.append(Problem("aws", f"failed launches are noticed only when they time out: {error}"))
        self._drift_finder.observe(found.values())
        self._templates.prepare([found[name] for name in parsed_groups])
        self._predictions = {
            name: self._templates.predict(found[name], asg.tags_of(found[name]), parsed.declared)
            for name, parsed in parsed_groups.items()
        }
        for name, parsed in parsed_groups.items():
            problems += (Problem(name, message) for message in (*parsed.problems, *self._predictions[name].problems))
        problems += self._find_drift(found) + self._ask_for_prices(found)
        return Listing([self._complete(parsed) for parsed in parsed_groups.values()], problems)

    def read_group(self, group: NodeGroup) -> NodeGroup | None:
        for _, description, at in self._describe({"AutoScalingGroupNames": [group.id]}, Priority.SCALE_UP):
            return self._complete(self._read(description, at))
        return None

    def raise_target(self, group: NodeGroup, target: int) -> None:
        if group.pause == Pause.ALL:
            raise Conflict(f"{group.id} is paused")
        if not self._parsed[group.id].can_launch:
            raise Refused(f"{group.id}: {asg.LAUNCH_SUSPENDED.message}", asg.LAUNCH_SUSPENDED.code)
        self._set_desired(group, target, Priority.SCALE_UP)

    def lower_target(self, group: NodeGroup, target: int) -> None:
        # AWS has no conditional write. If an instance has arrived since the group was read, AWS would pick one to end.
        if unseen := self._unlisted_launches(group, target):
            raise Conflict(f"{group.id} is launching {min(unseen)}, so a target of {target} would end an instance")
        self._set_desired(group, target, Priority.ACTION)
        # A launch can still have begun between that check and the write. AWS takes some seconds to act on a new
        # desired capacity, so raising it again at once saves the node that AWS would have picked.
        now = self.read_group(group)
        if now and now.target == target:
            filled = min(group.target, len(now.counted() | self._unlisted_launches(now, target)))
            if filled > target:
                self._set_desired(group, filled, Priority.SCALE_UP)
                raise Conflict(f"{group.id} launched an instance as its request was given up, so it keeps {filled}")

    def remove(self, group: NodeGroup, instances: Set[str]) -> None:
        """Ends the instances. A failed one whose zone must not shrink is replaced, which keeps the target."""
        try:
            super().remove(group, instances)
        except _WouldUnbalance as conflict:
            failed = {one.id for one in group.instances if one.state is InstanceState.FAILED}
            if not conflict.kept <= failed:
                raise
            for instance in sorted(conflict.kept):
                self._terminate(instance, lower_target=False)
            self._read_afresh(group)

    def end_instances(self, group: NodeGroup, instances: Set[str]) -> None:
        # Protection may have been set, or the zones may have changed, while the nodes were being drained.
        protected = {one.id for one in group.instances if one.removal_hold == asg.PROTECTED} & instances
        zones = self._parsed[group.id].balanced_zones or {}
        order = asg.removal_order({one: zones[one] for one in group.counted() & zones.keys()}, instances - protected)
        for instance in order:
            self._terminate(instance, lower_target=True)
        if protected:
            raise Conflict(f"{min(protected)} stays: {asg.PROTECTED}")
        if kept := instances - set(order):
            raise _WouldUnbalance(kept)

    def close(self) -> None:
        super().close()
        self._price_list.close()
        self._aws.close()

    def _find_drift(self, found: Mapping[str, "AutoScalingGroupTypeDef"]) -> list[Problem]:
        drift: dict[str, str] = {}
        problems = []
        for name, prediction in self._predictions.items():
            try:
                drift |= self._drift_finder.drifted(found[name], asg.tags_of(found[name]), prediction.launchable)
            except ProviderError as error:
                problems.append(Problem(name, f"drifted nodes stay, as an instance refresh may be running: {error}"))
        self._drift = drift
        return problems

    def _ask_for_prices(self, found: Mapping[str, "AutoScalingGroupTypeDef"]) -> list[Problem]:
        self._offers = {
            name: offer
            for name, prediction in self._predictions.items()
            if PRICE_ANNOTATION not in asg.tags_of(found[name])
            and (offer := Offer.of(found[name], prediction.launchable, prediction.template))
        }
        self._price_list.want(self._offers.values())
        # The Cluster Autoscaler's policy allows neither price list.
        return [
            Problem("aws", f"{market} prices are estimated, or out of date: {error}", expected=True)
            for market, error in self._price_list.errors.items()
        ]

    def _unlisted_launches(self, group: NodeGroup, target: int) -> Set[str]:
        """The instances that are being launched but are not listed yet, if they would take the group over `target`."""
        try:
            unseen = launching_instances(self._activities(Priority.ACTION, AutoScalingGroupName=group.id))
        except Refused:
            return set()  # The listing reports the missing permission, and a dead request must still be given up.
        unseen -= {instance.id for instance in group.instances}
        return unseen if len(group.counted()) + len(unseen) > target else set()

    def _terminate(self, instance: str, *, lower_target: bool) -> None:
        self._aws.write(
            "terminate_instance_in_auto_scaling_group",
            Priority.ACTION,
            InstanceId=instance,
            ShouldDecrementDesiredCapacity=lower_target,
        )

    def _set_desired(self, group: NodeGroup, target: int, priority: Priority) -> None:
        self._aws.write(
            "set_desired_capacity", priority, AutoScalingGroupName=group.id, DesiredCapacity=target, HonorCooldown=False
        )

    def _describe(
        self, query: Mapping[str, Any], priority: Priority
    ) -> Iterator[tuple[str, "AutoScalingGroupTypeDef", datetime]]:
        for page in self._aws.pages("autoscaling", "describe_auto_scaling_groups", priority, **query):
            for description in page["AutoScalingGroups"]:
                if self._filter.includes(name := description["AutoScalingGroupName"], asg.tags_of(description)):
                    yield name, description, replied_at(page)

    def _read(self, description: "AutoScalingGroupTypeDef", at: datetime) -> asg.ParsedGroup:
        name = description["AutoScalingGroupName"]
        parsed = asg.read_group(description, self._filter.named.get(name))
        self._failures.observe(name, parsed.group.target, len(parsed.group.counted()), at)
        self._parsed[name] = parsed
        return parsed

    def _complete(self, parsed: asg.ParsedGroup) -> NodeGroup:
        group = parsed.group
        prediction = self._predictions.get(group.id, PredictedTemplate())
        failure = self._failures.failure(group.id) if parsed.can_launch else asg.LAUNCH_SUSPENDED
        offer, drift = self._offers.get(group.id), self._drift
        return replace(
            group,
            instances=tuple(replace(one, drift=drift[one.id]) if one.id in drift else one for one in group.instances),
            price=self._price_list.price(offer) if offer and group.price is None else group.price,
            template=prediction.template,
            template_revision=prediction.revision,
            launch_failure=failure if len(group.counted()) < group.target else None,
        )

    def _find_failed_launches(self, short: Sequence[str]) -> None:
        if len(short) <= _MAX_PER_GROUP_QUERIES:
            activities = [one for name in short for one in self._activities(AutoScalingGroupName=name)]
        else:
            activities = list(self._activities(since=min(map(self._failures.since, short))))
        for name in short:
            self._failures.record_activities(name, (one for one in activities if one["AutoScalingGroupName"] == name))

    def _activities(
        self, priority: Priority = Priority.REFRESH, since: datetime | None = None, **query: str
    ) -> Iterator["ActivityTypeDef"]:
        """Scaling activities: all in progress, then finished ones from the newest, back to `since` or for one page."""
        pages = self._aws.pages("autoscaling", "describe_scaling_activities", priority, **query)
        for page in islice(pages, _ACTIVITY_PAGES):
            yield from page["Activities"]
            last = page["Activities"][-1] if page["Activities"] else None
            if last and finished(last) and (not since or ended_at(last) < since):
                return
