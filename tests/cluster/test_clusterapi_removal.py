"""The Cluster API provider ends exactly the named Machines, whatever happens meanwhile."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from autoscaler.model.groups import InstanceState
from autoscaler.model.nodes import DELETION_TAINT
from autoscaler.provider import Conflict, Refused, Unavailable
from providers.clusterapi import provider, removal
from tests.cluster.clusterapi_bench import Bench, both_versions, meanwhile, only
from tests.rig import CAPI, DELETE_MARK, rule, taint, wait_for
from tests.rig.builders import condition


@pytest.fixture
def bench(cluster):
    with Bench(cluster) as made:
        yield made


def remove(started, *names):
    started.remove(only(started), {f"default/{name}" for name in names})


def states(started):
    return [instance.state for instance in only(started).instances]


def drain(cluster, *names):
    for name in names:
        cluster.admin.patch("Node", name, {"spec": {"taints": [taint(DELETION_TAINT)]}})


def annotate(cluster, machine, value):
    cluster.management.patch("Machine", machine, {"metadata": {"annotations": {DELETE_MARK: value}}})


def die_before_the_decrement(bench, *names):
    first = bench.start()
    with bench.intercept(lambda _: None), pytest.raises(Unavailable):
        remove(first, *names)
    bench.limiter.gate.close()
    first.close()
    assert bench.marked() == list(names)


@both_versions
def test_each_kind_grows_with_one_request_and_loses_exactly_the_named_machine(cluster, bench):
    cluster.grant(rule(CAPI, "machinesets/scale", "update"))
    kinds = ("MachineDeployment", "MachinePool", "MachineSet")
    groups = [cluster.add_group(kind.lower(), 2, kind=kind) for kind in kinds]
    started = bench.start()
    for index, group in enumerate(groups):
        started.grow(started.groups()[index], 3)
        assert [one.verb for one in cluster.audit.requests(name=group.name)] == ["update"]
    wait_for(lambda: all(len(one.instances) == 3 and not one.removal_hold for one in started.groups()))

    def removed(index):
        # A pool's controller also writes to its spec, and the service would then plan again.
        try:
            started.remove(started.groups()[index], {f"default/{groups[index].name}-001"})
        except Conflict:
            return False
        return True

    for index in range(len(groups)):
        wait_for(lambda index=index: removed(index))
    wait_for(lambda: all(group.victims == [f"{group.name}-001"] for group in groups))
    wait_for(lambda: all(group.history == [2, 3, 2] for group in groups))


@both_versions
def test_a_failed_machine_is_withdrawn_from_among_busy_and_booting_ones(cluster, bench):
    group = cluster.add_group("w", 1, boot_seconds=600)
    started = bench.start()
    started.grow(only(started), 2)
    wait_for(lambda: len(only(started).instances) == 2)
    group.boot_seconds, group.out_of_stock = 0, True
    started.grow(only(started), 3)
    wait_for(lambda: states(started) == ["running", "creating", "failed"] and not only(started).removal_hold)
    remove(started, "w-002")
    wait_for(lambda: states(started) == ["running", "creating"])
    assert (group.victims, only(started).target) == (["w-002"], 2)


def test_nothing_is_marked_during_a_rollout_or_beside_a_foreign_mark(cluster, bench):
    group = cluster.add_group("w", 3)
    started = bench.start()
    annotate(cluster, "w-000", "yes")
    wait_for(lambda: "someone else" in only(started).removal_hold)
    with pytest.raises(Conflict):
        remove(started, "w-001")
    started.recover()
    assert started.leftovers() == []
    cluster.capi.begin_rollout(group)
    wait_for(lambda: "rollout" in only(started).removal_hold)
    with pytest.raises(Conflict):
        remove(started, "w-001")
    assert bench.writes() == 0


def test_a_pool_without_machines_is_never_lowered_by_guess(cluster, bench):
    cluster.add_group("w", 2, kind="MachinePool", pool_machines=False)
    started = bench.start()
    with pytest.raises(Refused, match="no Machines"):
        started.remove(only(started), {only(started).instances[0].id})
    with pytest.raises(Conflict):
        started.cancel(only(started), 1)


@pytest.mark.parametrize("capi_version", ["v1beta1"])
def test_an_old_cluster_api_is_not_left_to_choose_between_a_marked_and_an_unhealthy_machine(cluster, bench):
    cluster.add_group("w", 2, before_1_9=True)
    unhealthy = {"status": {"conditions": [{"type": "NodeHealthy", "status": "False"}]}}
    cluster.management.patch("Machine", "w-000", unhealthy, subresource="status")
    started = bench.start()
    with pytest.raises(Refused, match="w-000"):
        remove(started, "w-001")
    remove(started, "w-000")


@pytest.mark.parametrize("capi_version", ["v1beta1"])
def test_an_old_cluster_api_is_not_left_to_end_a_booting_machine_for_a_failed_one(cluster, bench):
    group = cluster.add_group("w", before_1_9=True)
    started = bench.start()

    def launch(*expected):
        started.grow(only(started), len(expected))
        wait_for(lambda: states(started) == list(expected) and not only(started).removal_hold)

    group.boot_seconds, group.out_of_stock = 0, True
    launch("failed")
    group.boot_seconds = 600
    launch("failed", "creating")
    group.boot_seconds = 0
    launch("failed", "creating", "failed")
    with pytest.raises(Refused, match="w-001"):
        remove(started, "w-000", "w-002")
    remove(started, "w-000")
    wait_for(lambda: group.victims == ["w-000"])


def test_a_foreign_mark_that_appears_while_we_mark_stops_the_decrement(cluster, bench):
    group = cluster.add_group("w", 3)
    started = bench.start()
    with meanwhile(bench, lambda: annotate(cluster, "w-000", "yes"), path="/machines/"), pytest.raises(Conflict):
        remove(started, "w-002")
    assert (bench.marked(), group.history) == (["w-000"], [3])


def test_a_machine_that_joins_at_the_last_moment_is_not_withdrawn(cluster, bench):
    group = cluster.add_group("w", never_joins=True)
    started = bench.start()
    started.grow(only(started), 1)
    wait_for(lambda: states(started) == ["creating"] and not only(started).removal_hold)
    joined = {"status": {"nodeRef": {"name": "late"}}}
    join = meanwhile(
        bench, lambda: cluster.management.patch("Machine", "w-000", joined, subresource="status"), path="/machines/"
    )
    with join, pytest.raises(Conflict, match="joined"):
        remove(started, "w-000")
    assert (bench.marked(), group.victims) == ([], [])


def test_a_refused_decrement_takes_the_marks_back(cluster, bench):
    cluster.add_group("w", 3, kind="MachineSet")
    started = bench.start()
    with pytest.raises(Refused, match="machinesets/scale"):
        remove(started, "w-001", "w-002")
    assert (bench.marked(), states(started), only(started).target) == ([], ["running"] * 3, 3)


def test_a_successor_finishes_a_removal_whose_nodes_are_still_tainted(cluster, bench):
    group = cluster.add_group("w", 4)
    drain(cluster, "w-001", "w-002")
    die_before_the_decrement(bench, "w-001", "w-002")
    second = bench.start()
    assert (only(second).target, states(second).count(InstanceState.DELETING)) == (2, 2)
    second.recover()
    second.recover()
    wait_for(lambda: len(only(second).instances) == 2)
    assert (group.history, group.victims) == ([4, 2], ["w-001", "w-002"])


def test_a_successor_unmarks_a_node_that_is_back_in_use_once_no_decrement_can_arrive(cluster, bench, monkeypatch):
    monkeypatch.setattr(removal, "UNCONFIRMED_WAIT", 600)
    group = cluster.add_group("w", 2)
    die_before_the_decrement(bench, "w-001")
    second = bench.start()
    second.recover()
    assert bench.marked() == ["w-001"]
    cluster.capi.patch(group, {"metadata": {"labels": {"new": "version"}}})
    second.recover()
    assert (bench.marked(), group.history, states(second)) == ([], [2], ["running"] * 2)


def test_a_batch_that_was_only_half_marked_is_undone(cluster, bench, monkeypatch):
    monkeypatch.setattr(removal, "UNCONFIRMED_WAIT", 0.5)
    group = cluster.add_group("w", 4)
    drain(cluster, "w-001", "w-002")
    die_before_the_decrement(bench, "w-001", "w-002")
    annotate(cluster, "w-002", None)
    second = bench.start()
    wait_for(lambda: second.recover() or not bench.marked())
    assert group.history == [4]


def test_marks_stay_while_cluster_api_has_yet_to_act_on_the_decrement(cluster, bench):
    group = cluster.add_group("w", 4)
    bench.freeze()
    first = bench.start()
    remove(first, "w-001")
    remove(first, "w-001", "w-002")
    first.close()
    second = bench.start()
    second.recover()
    remove(second, "w-002")
    with pytest.raises(Conflict, match="about to be deleted"):
        second.clean(second.leftovers()[0])
    bench.freeze(False)
    wait_for(lambda: (group.victims, group.history) == (["w-001", "w-002"], [4, 3, 2]))


def test_a_decrement_that_a_scale_up_cancelled_out_frees_its_machine_once_the_controllers_have_seen_both(
    cluster, bench
):
    group = cluster.add_group("w", 2)
    bench.freeze()
    started = bench.start()
    remove(started, "w-001")
    started.grow(only(started), 2)
    started.recover()
    assert (bench.marked(), states(started)) == (["w-001"], ["running", "deleting"])
    with pytest.raises(Conflict, match="about to be deleted"):
        started.clean("Machine/default/w-001")
    bench.freeze(False)
    wait_for(lambda: started.recover() or not bench.marked())
    assert (states(started), only(started).target, group.victims) == (["running"] * 2, 2, [])


@pytest.mark.parametrize("kind", ["MachineDeployment", "MachineSet"])
def test_slow_controllers_that_act_on_a_cancelled_decrement_still_find_the_mark(cluster, bench, kind):
    cluster.grant(rule(CAPI, "machinesets/scale", "update"))
    group = cluster.add_group("w", 3, kind=kind, controller_seconds=0.7)
    started = bench.start()
    remove(started, "w-002")
    wait_for(lambda: group.replicas == 2)
    started.grow(only(started), 3)
    wait_for(lambda: started.recover() or states(started) == ["running"] * 3)
    wait_for(lambda: cluster.management.get(kind, "w")["status"]["observedGeneration"] == 3)
    assert group.unmarked_victims == []


def test_marks_stay_if_somebody_undoes_a_decrement_whose_answer_was_lost(cluster, bench):
    group = cluster.add_group("w", 3)
    bench.freeze()
    started = bench.start()

    def lose_and_undo(call):
        cluster.capi.scale(group, 2)
        cluster.capi.scale(group, 3)

    with bench.intercept(lose_and_undo, times=1), pytest.raises(Conflict):
        remove(started, "w-001")
    assert bench.marked() == ["w-001"]


def test_a_pool_does_not_grow_until_its_provider_has_acted_on_a_decrement(cluster, bench):
    group = cluster.add_group("w", 2, kind="MachinePool")
    bench.freeze()
    started = bench.start()
    remove(started, "w-001")
    with pytest.raises(Unavailable, match="yet to end"):
        started.grow(only(started), 2)
    bench.freeze(False)
    wait_for(lambda: len(only(started).instances) == 1)
    started.grow(only(started), 2)
    assert group.victims == ["w-001"]


def test_the_mark_stays_on_a_machine_that_azure_will_end_anyway(cluster, bench):
    group = cluster.add_group("w", 2, kind="MachinePool")
    cluster.capi.patch(group, {"spec": {"template": {"spec": {"infrastructureRef": {"kind": "AzureMachinePool"}}}}})
    started = bench.start()
    with bench.intercept(lambda call: call.answer(403)), pytest.raises(Refused):
        remove(started, "w-001")
    assert (bench.marked(), states(started)) == (["w-001"], ["running", "deleting"])


@pytest.mark.parametrize("rival", ["marked", "unhealthy"])
def test_a_request_is_not_given_up_while_a_machine_with_a_node_could_go_instead(cluster, bench, rival):
    cluster.add_group("w", 1)
    bench.freeze()
    if rival == "marked":
        annotate(cluster, "w-000", "yes")
    else:
        unhealthy = {"status": {"conditions": [condition("NodeHealthy", False, "NodeNotHealthy")]}}
        cluster.management.patch("Machine", "w-000", unhealthy, subresource="status")
    started = bench.start()
    started.grow(only(started), 2)
    with pytest.raises(Refused, match="w-000"):
        started.cancel(only(started), 1)


def test_closing_in_the_middle_of_marking_leaves_no_mark(cluster, bench, monkeypatch):
    monkeypatch.setattr(provider, "CLOSE_WITHIN", 60)
    group = cluster.add_group("w", 3)
    started = bench.start()
    with ThreadPoolExecutor() as threads:

        def close():
            threads.submit(started.close)
            wait_for(lambda: started._remover.closing)

        with meanwhile(bench, close, path="/machines/"), pytest.raises(Unavailable, match="shutting down"):
            remove(started, "w-001", "w-002")
    assert (bench.marked(), group.history) == ([], [3])


@pytest.mark.parametrize(("drained", "history"), [(["w-001"], [3, 2]), ([], [3])])
def test_closing_finishes_a_removal_of_unknown_outcome_or_keeps_its_mark(cluster, bench, monkeypatch, drained, history):
    monkeypatch.setattr(provider, "CLOSE_WITHIN", 60)
    group = cluster.add_group("w", 3)
    drain(cluster, *drained)
    started = bench.start()
    with bench.intercept(lambda _: None), pytest.raises(Unavailable):
        remove(started, "w-001")
    started.close()
    wait_for(lambda: (group.history, group.victims) == (history, drained))
    assert drained or bench.marked() == ["w-001"]


def test_cleanup_lists_and_removes_only_our_marks(cluster, bench):
    cluster.add_group("w", 3)
    die_before_the_decrement(bench, "w-001")
    annotate(cluster, "w-000", "an operator's")
    previewing = bench.start()
    assert previewing.leftovers() == ["Machine/default/w-001"]
    previewing.close()
    assert bench.marked() == ["w-000", "w-001"]
    bench.start().clean("Machine/default/w-001")
    assert bench.marked() == ["w-000"]
