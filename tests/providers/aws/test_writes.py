import pytest

from autoscaler.conformance import Fault
from autoscaler.model.groups import Failure
from autoscaler.provider import Conflict, Refused, Unavailable
from tests.providers.aws.proxy import NO_CAPACITY
from tests.rig.waiting import wait_for


def only(provider):
    [group] = provider.list_groups().groups
    return group


def test_a_stock_out_shows_in_the_next_listing_with_its_cause(account, provider):
    account.out_of_stock.add(name := account.add_group())
    provider.grow(only(provider), 2)
    assert only(provider).launch_failure == Failure("InsufficientInstanceCapacity", NO_CAPACITY)
    provider.cancel(only(provider), 0)
    assert (account.target(name), only(provider).launch_failure) == (0, None)


def test_after_a_restart_an_old_failure_does_not_condemn_a_new_request(account, provider):
    name = account.add_group()
    account.add_activity(name, "Failed", NO_CAPACITY, age=30)
    account.hold(name, 2)
    assert only(provider).launch_failure is None
    account.add_activity(name, "Cancelled", "The Spot request was cancelled.")
    assert only(provider).launch_failure.code == "LaunchCancelled"


def test_a_terminating_instance_hides_no_gap_and_is_not_ended_again(account, provider):
    name = account.add_group(running=2)
    leaving = min(account.instances(name))
    account.stages[leaving] = "Terminating"
    only(provider)
    account.add_activity(name, "Failed", "You have requested more vCPU capacity than your current vCPU limit of 32.")
    assert only(provider).launch_failure.code == "QuotaExceeded"
    provider.remove(only(provider), {leaving})
    assert account.writes() == 0


def test_a_request_is_not_given_up_while_its_instance_is_arriving(account, provider):
    name = account.add_group()
    account.hold(name, 2)
    account.add_activity(name, "PreInService", description="Launching a new EC2 instance: i-0abc")
    with account.fault(Fault.NO_LAUNCH):
        with pytest.raises(Conflict, match="i-0abc"):
            provider.cancel(only(provider), 0)
        provider.cancel(only(provider), 1)
    assert account.target(name) == 1


def test_an_instance_that_arrives_as_its_request_is_given_up_keeps_its_place(account, provider):
    account.hold(name := account.add_group(running=1), 3)
    launch = "Launching a new EC2 instance: i-0abc"
    account.before["SetDesiredCapacity"] = lambda: account.add_activity(name, "PreInService", description=launch)
    with account.fault(Fault.NO_LAUNCH), pytest.raises(Conflict, match="keeps 2"):
        provider.cancel(only(provider), 1)
    assert account.target(name) == 2


def test_an_instance_that_somebody_protected_is_not_ended(account, provider):
    name = account.add_group(running=2)
    seen, (kept, other) = only(provider), sorted(account.instances(name))
    account.moto.autoscaling.set_instance_protection(
        AutoScalingGroupName=name, InstanceIds=[kept], ProtectedFromScaleIn=True
    )
    assert [bool(one.removal_hold) for one in only(provider).instances] == [True, False]
    with pytest.raises(Conflict, match=f"{kept} stays.*protected"):
        provider.remove(seen, {kept, other})
    assert account.instances(name) == {kept}


def test_a_group_that_protects_all_new_instances_still_shrinks(account, provider):
    name = account.add_group(running=1, LaunchTemplate=account.add_template(), NewInstancesProtectedFromScaleIn=True)
    assert account.described(name)["Instances"][0]["ProtectedFromScaleIn"]
    assert not only(provider).instances[0].removal_hold
    provider.remove(only(provider), account.instances(name))
    assert account.target(name) == 0


def test_launches_in_progress_are_read_beyond_the_first_page(account, provider):
    account.hold(name := account.add_group(max=200), 150)
    for number in range(120):
        account.add_activity(name, "PreInService", description=f"Launching a new EC2 instance: i-{number:x}")
    with pytest.raises(Conflict, match="is launching"):
        provider.cancel(only(provider), 110)
    account.add_activity(name, "Failed", NO_CAPACITY)
    assert only(provider).launch_failure


def test_without_leave_to_read_activities_groups_are_still_listed_and_requests_given_up(account, provider):
    account.hold(name := account.add_group(), 2)
    account.errors["DescribeScalingActivities"] = [(403, "AccessDenied")] * 2
    listing = provider.list_groups()
    assert "AccessDenied" in listing.problems[0].message
    provider.cancel(listing.groups[0], 0)
    assert account.target(name) == 0


@pytest.mark.parametrize("code", ["Throttling", "ScalingActivityInProgress", "ResourceContention"])
def test_a_removal_that_is_turned_away_halfway_is_finished_by_repeating_it(account, provider, code):
    name = account.add_group(running=3)
    provider.start()
    wait_for(lambda: provider.freshness()[0].synced)
    [seen], (kept, *named) = provider.groups(), sorted(account.instances(name))
    account.errors["TerminateInstanceInAutoScalingGroup"] = [None, (400, code)]
    with pytest.raises(Unavailable, match=code):
        provider.remove(seen, set(named))
    provider.remove(seen, set(named))
    assert (account.target(name), account.instances(name)) == (1, {kept})


def test_suspended_processes_stop_growth_and_removal(account, provider):
    name = account.add_group(running=1)
    account.moto.autoscaling.suspend_processes(AutoScalingGroupName=name, ScalingProcesses=["Launch", "Terminate"])
    assert "Terminate" in only(provider).removal_hold
    with pytest.raises(Refused, match="suspended"):
        provider.grow(only(provider), 2)
    assert account.writes() == 0


def test_a_pause_tag_holds_before_the_next_listing(account, provider):
    name = account.add_group()
    seen = only(provider)
    tag = {"ResourceId": name, "ResourceType": "auto-scaling-group", "Key": "nodetide.io/pause", "Value": "all"}
    account.moto.autoscaling.create_or_update_tags(Tags=[tag | {"PropagateAtLaunch": False}])
    with pytest.raises(Conflict, match="paused"):
        provider.grow(seen, 1)
    assert account.writes() == 0


def test_no_write_leaves_a_replica_that_does_not_lead(account, provider, limiter):
    account.add_group(running=1)
    seen = only(provider)
    limiter.gate.close()
    with pytest.raises(Unavailable, match="does not lead"):
        provider.grow(seen, 2)
    with pytest.raises(Unavailable, match="does not lead"):
        provider.remove(seen, {seen.instances[0].id})
    assert account.writes() == 0
