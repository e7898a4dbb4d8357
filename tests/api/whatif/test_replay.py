import json
import math
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from api.cli.main import main
from autoscaler.model.windows import Schedule
from providers.stub.config import GROUP_LABEL
from tests.api.whatif.timelines import PROTECTED, TIMINGS, group, metadata, pod, replay, workload

EXAMPLES = Path(__file__).parents[3] / "examples"
DAY = [str(EXAMPLES / "stub.yaml"), str(EXAMPLES / "day.yaml")]


@pytest.fixture
def run(tmp_path, capsys):
    def answer(command, groups, objects, *flags):
        path = tmp_path / "input.yaml"
        path.write_text(yaml.safe_dump_all([{"groups": groups}, *objects]))
        return main([command, str(path), *flags]), *capsys.readouterr()

    return answer


def test_one_pod_costs_its_life_and_the_unneeded_time_and_waits_for_one_boot():
    result = replay([group(price=2.0)], [pod("job", 0, 3600, cpu=2)], scale_down_unneeded_time=600)
    assert result.cost == pytest.approx(2 * 4210 / 3600, abs=0.01)
    assert result.floor == pytest.approx(1)
    assert result.cost_over_floor == pytest.approx(result.cost)
    assert result.unused_cost == pytest.approx(result.cost - 1, abs=0.05)
    assert result.wait_seconds.p50 == pytest.approx(60, abs=1)
    assert result.pending_percent == pytest.approx(100 / 60, abs=0.05)
    assert (result.nodes_added, result.evictions, result.final.nodes) == (1, 0, 0)


def test_a_warm_up_is_left_out_of_the_figures():
    result = replay([group()], [workload("web", 4)], duration=4200, warm_up=600)
    assert (result.hours, result.cost, result.cost_over_floor, result.pending_percent) == (1, 1, 1, 0)
    assert result.nodes_added == 0


@pytest.mark.parametrize(("annotations", "evictions", "nodes"), [({}, 1, 1), (PROTECTED, 0, 2)])
def test_an_evicted_pod_is_replaced_and_a_protected_one_keeps_its_node(annotations, evictions, nodes):
    owner = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "job", "controller": True}]}
    stayers = [pod(f"stays{at}", at + 1, annotations=annotations) for at in (0, 200)]
    objects = [pod(f"goes{at}", at, 1000, cpu=3) for at in (0, 200)]
    objects += [one | {"metadata": one["metadata"] | owner} for one in stayers]
    result = replay([group()], objects)
    assert (result.evictions, result.final.nodes, result.final.pods_pending) == (evictions, nodes, 0)
    assert result.pods == 4 + evictions


def test_a_pod_that_no_group_can_take_counts_as_waiting_to_the_end():
    result = replay([group()], [pod("huge", cpu=64)], duration=600)
    assert (result.cost, result.pending_percent, result.final.pods_pending, result.wait_seconds.max) == (0, 100, 1, 600)


def test_skipping_the_loops_of_an_idle_cluster_changes_no_figure():
    objects = [workload("web", count, at) for at, count in ((0, 4), (900, 14), (2500, 3), (5000, 9))]
    quick, exact = (replay([group()], objects, timings=replace(TIMINGS, every_loop=every)) for every in (False, True))
    assert quick.loops < exact.loops / 4
    assert quick.cost == pytest.approx(exact.cost, rel=0.005)
    assert (quick.evictions, quick.nodes_added, quick.pods) == (exact.evictions, exact.nodes_added, exact.pods)


def test_the_example_repeats_exactly_and_compare_adds_flags_to_the_first_run(capsys):
    flags = ["--scale-down-enabled=false", "--compare=--scale-down-enabled", "--compare=--v=0", "--output=json"]
    assert main(["replay", *DAY, *flags]) == 0
    first = json.loads(capsys.readouterr().out)
    shrinking, same = first["compared"]
    assert {"cost", "cost_over_floor", "pending_percent", "evictions", "nodes_added", "wait_seconds"} <= first.keys()
    assert shrinking["cost"] < first["cost"] == same["cost"]
    assert first["series"] == same["series"]
    assert first["cost"] == pytest.approx(sum(one["cost"] for one in first["groups"]))
    assert first["cost"] == pytest.approx(sum(first["series"]["hourly_cost"]) * first["hours"] / 240)


def test_the_report_loads_nothing_and_keeps_users_text_as_text(run, tmp_path):
    report, markup = tmp_path / "report.html", "<img src=x>"
    objects = [pod("app", priorityClassName=markup)]
    assert (
        run("replay", [group()], objects, f"--html={report}", f"--compare=--namespace=a --status-taint='{markup}'")[0]
        == 0
    )
    page = report.read_text()
    assert page.count("<svg") == 4
    assert "&lt;img src=x&gt;" in page
    assert not any(text in page for text in ("<img", "<script", "href=", "url(", "//"))


@pytest.mark.parametrize(
    ("objects", "flags", "message"),
    [
        ([], ["--compare=--no-such-flag"], "--compare takes the service's flags: unknown flag --no-such-flag"),
        ([], ["--compare='"], "--compare takes the service's flags"),
        ([], ["--warm-up=2h"], "longer than --warm-up"),
        ([], ["--boot-time=-1s"], "cannot be negative"),
        ([], ["--boot-time=5s", "--unready-time=6s"], "cannot be longer"),
        ([pod("old", -(10**9)), pod("new")], [], "limit of 5 years"),
        ([pod("a"), workload("web", 10**6, begins=5)], [], "limit of 150,000 pods"),
        ([pod("a"), pod("b", 5, nodeSelecter={})], [], "nodeSelector"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(run, objects, flags, message):
    code, out, err = run("replay", [group()], objects, *flags)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


def test_until_settled_gives_the_saving_and_ranks_what_blocks_the_rest_by_money(run):
    groups = [group("small", size=3), group("large", 16, 5.0, size=1, min=1)]
    held = pod("held", annotations=PROTECTED, nodeName="small#1")
    code, out, _ = run("plan", groups, [held], "--until-settled", "--output=json")
    result = json.loads(out)
    assert (code, result["settled"], result["evictions"], result["nodes_removed"]) == (0, True, 0, 2)
    assert result["before"] == {"nodes": 4, "hourly": 8, "monthly": 5840}
    assert result["after"] == {"nodes": 2, "hourly": 6, "monthly": 4380}
    assert [(one["nodes"], one["unused_hourly"]) for one in result["blockers"]] == [
        (["large#1"], 5),
        (["small#1"], 0.75),
    ]


@pytest.mark.parametrize("flags", [[], ["--until-settled"]])
def test_a_plan_that_changes_nothing_says_why(run, flags):
    out = run("plan", [group(size=1, min=1)], [], *flags)[1]
    assert out.startswith("Nothing changes: no pod needs a new node")
    assert "its group is at its minimum of 1" in out


def test_a_scheduled_minimum_that_holds_at_the_start_ends_on_time():
    result = replay([group(scheduledMin="5 00:00-02:00")], [pod("app", 0, 60)], duration=43200)
    assert (result.peak_nodes, result.final.nodes) == (5, 0)
    assert 10 < result.cost < 12


def test_a_simulated_node_has_the_disk_that_its_group_does_not_declare():
    hungry = pod("hungry")
    hungry["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] = "20Gi"
    result = replay([group()], [hungry])
    assert (result.nodes_added, result.final.pods_pending) == (1, 0)


def test_an_idle_cluster_does_not_miss_a_short_window_for_its_consolidation():
    groups, window = [group("dear", price=2.0, size=1), group("cheap")], Schedule.parse("03:10-03:20 UTC")
    result = replay(groups, [workload("web", 4)], duration=4 * 3600, consolidate=True, disruption_window=window)
    assert result.cost == pytest.approx(2 * 191 / 60 + 50 / 60, abs=0.02)


@pytest.mark.parametrize(("cheap_price", "hourly"), [(1.0, 1.0), (3.0, 2.0)])
def test_until_settled_waits_once_for_a_closed_window(run, cheap_price, hourly):
    groups = [group("dear", price=2.0, size=1), group("other", price=cheap_price)]
    opens = datetime.now(UTC) + timedelta(hours=5)
    window = f"--disruption-window={opens:%H}:00-{opens:%H}:30 UTC"
    _, out, _ = run("plan", groups, [workload("web", 4)], "--until-settled", "--consolidate", window, "--output=json")
    view = json.loads(out)
    assert (view["settled"], view["after"]["hourly"]) == (True, hourly)


def test_the_nodes_that_a_group_is_assumed_to_begin_with_grow_old():
    result = replay([group(min=2)], [workload("web", 2)], duration=7200, max_node_age=7200)
    assert (result.nodes_added, result.nodes_removed, result.final.nodes) == (2, 2, 2)


def test_the_report_never_overwrites_an_input(run, tmp_path):
    code, _, error = run("replay", [group()], [pod("job")], "--html", str(tmp_path / "input.yaml"))
    assert (code, "would overwrite" in error) == (2, True)
    assert "groups" in (tmp_path / "input.yaml").read_text()


@pytest.mark.parametrize(("unavailable", "hourly"), [(1, 1.0), (0, 2.0)])
def test_until_settled_follows_the_limit_in_a_disruption_budgets_manifest(run, unavailable, hourly):
    spec = {"maxUnavailable": unavailable, "selector": {"matchLabels": {"app": "web"}}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec}
    groups, flags = [group("dear", price=2.0, size=1), group("cheap")], ("--until-settled", "--consolidate")
    _, out, _ = run("plan", groups, [workload("web", 4), budget], *flags, "--output=json")
    assert json.loads(out)["after"]["hourly"] == hourly
    assert "has no status" not in out


def test_a_plan_says_why_a_held_node_is_due_and_when_its_window_opens(run):
    meta = metadata("old", labels={GROUP_LABEL: "pool"}, annotations={"nodetide.io/replace": "true"})
    size = {"cpu": "4", "memory": "16Gi", "pods": "110"}
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": meta, "status": status}
    running = pod("app", cpu=3, nodeName="old", annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"})
    opens = datetime.now(UTC) + timedelta(hours=5)
    _, out, _ = run("plan", [group()], [node, running], f"--disruption-window={opens:%H}:00-{opens:%H}:30 UTC")
    assert "it is due for replacement on request" in out
    assert f"the wait ends at {opens:%Y-%m-%dT%H}:00:00Z" in out


@pytest.mark.parametrize(("notice", "evictions", "longest_wait"), [("2m", 4, 0), ("30s", 0, 30)])
def test_an_interrupted_nodes_pods_wait_only_if_the_notice_is_shorter_than_a_boot(notice, evictions, longest_wait):
    groups = [group("spot", price=0.3, interruptEvery=2, interruptAfter="20m", noticePeriod=notice), group("steady")]
    result = replay(groups, [workload("web", 8)], duration=2200, warm_up=600)
    assert (result.pods, result.evictions, result.final.nodes, result.final.pods_pending) == (4, evictions, 2, 0)
    assert result.wait_seconds.max == pytest.approx(longest_wait, abs=2)
    assert {one.id: one.nodes_added for one in result.groups}["steady"] == 1


def test_a_replay_says_why_pods_got_no_node_and_what_is_wrong_with_a_group(run):
    groups = [group(max=5, scheduledMin="9 Sun 00:00-01:00 UTC")]
    objects = [workload("web", 8, ends=1800), workload("huge", 1, ends=1800, cpu=64)]
    _, out, _ = run("replay", groups, objects, "--compare=--max-nodes-total=1")
    notes = [line for line in out.splitlines() if line.startswith("Note: ")]
    assert len(notes) == 3
    assert "asks for 9 nodes, but the group's maximum is 5" in notes[0]
    assert "Deployment/default/huge had pods that no node group could take. The nearest was pool: " in notes[1]
    assert notes[2].startswith("Note: With --max-nodes-total=1: Deployment/default/web had pods")


def test_steering_lets_a_falling_tide_free_its_nodes_with_few_evictions():
    """Six services grow to four times their size and shrink again, each with its peak at another time."""
    services = [
        workload(f"app{number}", round(4 + 12 * math.exp(-(((at - 4500 - 300 * number) / 2400) ** 2))), begins=at)
        for at in range(0, 10800, 180)
        for number in range(6)
    ]
    plain, steered = (replay([group(cpu=16)], services, steer_scale_in=steers) for steers in (False, True))
    assert steered.cost < plain.cost
    assert steered.evictions <= plain.evictions / 2
