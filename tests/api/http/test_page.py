"""The page, in a real Chromium."""

import contextlib
import time

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from api.cli.main import main
from autoscaler.model.events import Event, EventKind
from autoscaler.model.health import Freshness, Problem
from autoscaler.model.memory import Memory
from autoscaler.model.plan import Peak
from autoscaler.model.pods import identity_of
from autoscaler.model.reasons import Reason, ReasonCode
from autoscaler.model.replacement import Cause, Due
from tests.api.http.serving import Served
from tests.batch import BatchWorld, flavor, queue
from tests.reports import busy, cut_off, grew, group, large, pods, refused, report, standby
from tests.rig import daemon_set

expect.set_options(timeout=30_000)

# The browser resolves this name to the test's server, which treats a caller who uses it as remote.
SERVICE_NAME = "nodetide.kube-system.svc"
LONG_ID = "MachineDeployment/production-eu-central-1/" + "workers-memory-optimised-" * 3 + "a"
LONG_NODE = LONG_ID.rpartition("/")[2] + "-0"
LAPTOP = {"width": 1366, "height": 650}


def shop():
    """Three pending pods of a StatefulSet, a bound pod, and a node outside every group."""
    too_small = Reason(ReasonCode.INSUFFICIENT, "cpu", 12_000, 7_400), (LONG_ID, LONG_ID + "2")
    others = Reason(ReasonCode.BUDGET, "shop/api"), Reason(ReasonCode.NOT_REPLICATED, "shop/debug")
    held = Reason(ReasonCode.LOCAL_STORAGE, "shop/cache-0", detail="scratch", others=others)
    return report(
        [group(LONG_ID, ready=1), *(group(f"{LONG_ID}{n}") for n in range(2, 12))],
        [refused(pods("db", 3), too_small)],
        bound={LONG_NODE: pods("cache", node=LONG_NODE), "control-plane": ()},
        plan={"nodes": {LONG_NODE: held, "control-plane": Reason(ReasonCode.UNMANAGED)}},
    )


@pytest.fixture
def visit(browser):
    """Opens the page. The test fails on a script error, a breach of the page's policy, or a request elsewhere."""
    faults = []
    with contextlib.ExitStack() as stack:

        def open_page(shown, width=1280, height=900, address="", host="127.0.0.1", **settings):
            served = stack.enter_context(Served(shown, **settings))
            url = served.url.replace("127.0.0.1", host)
            page = stack.enter_context(browser.new_page(viewport={"width": width, "height": height}))
            page.on("pageerror", faults.append)
            page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.goto(f"{url}/{address}")
            expect(page.locator("#updated")).to_contain_text("updated")
            return page, served

        yield open_page
    assert faults == []


def test_a_busy_cluster_shows_each_part_and_follows_the_service(visit):
    page, served = visit(busy(), kube_api_qps=5)
    expect(page.locator("#groups tbody tr").first).to_contain_text("in backoff after failed scale-up (OutOfStock)")
    expect(page.locator("#pending tbody tr").first).to_contain_text("StatefulSet/shop/train")
    expect(page.locator("#nodes td.name")).to_contain_text(["batch-3", "batch-1", "batch-0"])
    expect(page.locator("#decisions tbody tr").first).to_contain_text("raised general from 6 to 9")
    expect(page.locator("#requests line.limit")).to_have_count(1)
    expect(page.locator("#loops rect.wait").first).to_be_visible()

    served.publish(report([group("fresh")], number=121))
    expect(page.locator("#groups td.name")).to_have_text(["fresh"])
    expect(page.locator("#pending")).to_contain_text("No pod is pending.")


def test_the_keyboard_searches_and_opens_reasons_which_stay_open_through_an_update(visit):
    page, served = visit(busy())
    page.keyboard.press("/")
    page.keyboard.type("STATEFULSET TRAIN")
    expect(page.locator("#pending tbody tr")).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    served.publish(report(verdicts=[refused(pods("train", 77))], number=121))
    expect(page.locator("#pending td.number")).to_have_text("77")
    expect(page.get_by_text("Lower the request")).to_be_visible()
    expect(page.locator("#pending summary")).to_be_focused()


def test_all_of_500_groups_can_be_listed_or_searched_on_a_narrow_screen(visit):
    page, _ = visit(large(), width=360)
    rows = page.locator("#groups tbody tr")
    expect(rows).to_have_count(15)
    page.get_by_role("button", name="Show all 500").click()
    expect(rows).to_have_count(500)
    assert page.locator("html").evaluate("root => root.scrollWidth") <= 360
    page.get_by_role("searchbox").fill("pool-499")
    expect(rows).to_have_count(1)


def test_names_and_messages_stay_text(visit):
    name = "<img src=x onerror=alert(1)><b id=injected>&amp;"
    shown = report(
        [group(name, ready=1)],
        [refused(pods(name), (Reason(ReasonCode.TAINT, name), (name,)))],
        [Event(EventKind.GREW, time.time(), name)],
        plan={"nodes": {f"{name}-0": Reason(ReasonCode.BUDGET, name)}},
        caches=(Freshness(name, True, 1, name),),
        problems=(Problem(name, name),),
    )
    page, _ = visit(shown)
    for part in ("banners", "problems", "pending", "groups", "nodes", "decisions", "caches"):
        expect(page.locator(f"#{part}")).to_contain_text(name)
    expect(page.locator("main img, #injected")).to_have_count(0)


def test_a_quota_opens_to_show_how_it_was_reached(visit):
    world = BatchWorld()
    world.group("<b>work", cpu=8)
    world.add(daemon_set("agent", cpu=1), flavor("any", labels={}), queue("team", "50%", "any"))
    world.add(queue("typo", "<b>half", "any"))
    page, _ = visit(report(plan={"quotas": world.plan().plan.quotas}))
    typo, team = page.locator("#quota tbody tr").nth(0), page.locator("#quota tbody tr").nth(1)
    expect(typo).to_contain_text("'<b>half', which is no percentage")
    expect(team).to_contain_text("cpu 35 now 1")
    team.locator("summary").click()
    expect(team.get_by_text("<b>work, at its maximum")).to_be_visible()
    expect(team).to_contain_text("10 \u00d7 (cpu 8 \u2212 1)")


def test_it_says_when_it_is_on_a_standby_or_stale(visit):
    page, served = visit(standby())
    expect(page.locator("#banners")).to_contain_text("the leader, nodetide-1")
    expect(page.locator("#groups")).to_be_hidden()
    served.publish(report([group("a")], at=time.time() - 120))
    expect(page.locator("#stale")).to_contain_text("The loop last came round")
    served.server.close()
    expect(page.locator("#stale")).to_contain_text("The service has not answered")
    expect(page.locator("#groups td.name")).to_have_text(["a"])


def test_a_dry_run_says_that_its_decisions_were_not_carried_out(visit):
    page, _ = visit(report(events=[grew("a", 0, 1)]), dry_run=True)
    expect(page.locator("#banners")).to_contain_text("Dry run.")
    expect(page.locator("#decisions")).to_contain_text("not done: raised a")


def test_a_visitor_who_comes_through_the_service_gets_counts_and_costs_but_no_workload(visit):
    page, _ = visit(busy(), host=SERVICE_NAME)
    expect(page.locator("#tiles")).to_contain_text("Cost an hour10.93")
    expect(page.locator("#namespaces")).to_contain_text("--expose-workloads")
    expect(page.locator("#pending")).to_contain_text("24 Growing, 2 NoGroup")
    expect(page.locator("#decisions")).to_contain_text("raised general from 6 to 9")
    expect(page.locator("main")).not_to_contain_text("shop")
    page.get_by_role("searchbox").fill("train-0")
    expect(page.locator("#search-remark")).to_contain_text("Pods and nodes are not searched")


def test_any_pod_or_node_is_found_without_scrolling(visit):
    page, _ = visit(shop(), **LAPTOP)
    for query, section, text in (
        ("db-1", "#found-pods", "Lower the request"),
        ("cache-0", "#found-pods", "bound to"),
        ("pod/db-1", "#found-pods", "Lower the request"),
        ("control-plane", "#found-nodes", "it is in no autoscaled group"),
        (f"node/{LONG_NODE}", "#found-nodes", "List scratch in the pod's annotation"),
        ("optimised-a7", "#groups", "steady"),
        ("absent", "#search-remark", "Nothing matches."),
    ):
        page.mouse.wheel(0, 2000)
        page.get_by_role("searchbox").fill(query)
        expect(page.locator(section).get_by_text(text)).to_be_in_viewport()


def test_an_open_row_has_an_address_that_leads_back_to_its_pod(visit):
    page, served = visit(shop())
    page.locator("#pending summary").click()
    expect(page).to_have_url(f"{served.url}/#pod/shop/db-0")
    page.reload()
    expect(page.locator("#found-pods").get_by_text("Lower the request")).to_be_visible()
    page.get_by_role("searchbox").fill("cache")
    page.locator("#found-pods").get_by_role("link", name=LONG_NODE).click()
    expect(page.locator("#found-nodes .reason")).to_contain_text(["local storage", "budget shop/api", "shop/debug"])


def test_a_damaged_address_is_only_a_search(visit):
    page, _ = visit(shop(), address="#%<b>")
    expect(page.locator("#search-remark")).to_have_text("Nothing matches.")


def test_bare_pods_without_labels_each_have_a_row(visit):
    bare = tuple(replace(pod, owner=None, identity=identity_of("shop", {})) for pod in pods("debug", 3))
    page, _ = visit(report(verdicts=[refused(bare)]))
    expect(page.locator("#pending td.name")).to_have_text([f"Pod/shop/debug-{n}" for n in range(3)])


@pytest.mark.parametrize("host", ["127.0.0.1", SERVICE_NAME])
def test_an_outage_is_one_line_that_stays_in_view_above_the_last_plan(visit, host):
    page, served = visit(shop(), host=host, **LAPTOP)
    served.publish(cut_off())
    expect(page.locator("#role")).to_have_text("stale")
    expect(page.locator(".banner")).to_contain_text(["The API server is out of reach"])
    expect(page.locator(".banner")).to_have_count(1)
    expect(page.locator("#groups tbody tr")).to_have_count(11)
    assert page.locator("body").inner_text().count("SSL") == 1
    page.locator("footer").scroll_into_view_if_needed()
    expect(page.locator(".banner")).to_be_in_viewport()
    assert page.locator(".banner").bounding_box()["height"] < 45


@pytest.mark.parametrize("width", [360, 900, 1366])
def test_costs_show_by_group_and_namespace_and_long_ids_do_not_widen_the_page(visit, width):
    page, _ = visit(shop(), width=width)
    expect(page.locator("#tiles")).to_contain_text("280 a month, estimate")
    expect(page.locator("#groups tbody tr").first.locator("[data-label=Unused]")).to_have_text("0.37")
    expect(page.locator("#namespaces tbody td")).to_have_text(["shop", "estimate 0.016", "4%"])
    page.locator("#pending summary").click()
    assert page.locator("html").evaluate("root => root.scrollWidth") <= width


@pytest.mark.parametrize(("share", "text"), [(0.504, "50.4% of"), (0.5, "just over 50% of"), (0.8, "80% of")])
def test_a_utilization_never_reads_as_equal_to_the_threshold_that_it_exceeds(visit, share, text):
    nodes = {"a-0": Reason(ReasonCode.UTILIZED, "cpu", 0.5, share)}
    page, _ = visit(report([group("a", ready=1)], plan={"nodes": nodes}), address="#node/a-0")
    expect(page.locator("#found-nodes")).to_contain_text(f"{text} its cpu is requested, over the threshold of 50%")


def test_scheduled_minimums_and_interruptions_show_on_the_page_and_in_the_metrics(visit):
    now = time.time()
    peaks = {"peak": Peak(2, "Mon-Sun", now, now, now + 60), "next_peak": Peak(5, "Mon-Fri 08:00-18:00", now, now, now)}
    notice = Event(EventKind.INTERRUPTED, now, "spot", ("spot-0",), cause="spot-itn")
    nodes = {"spot-0": Reason(ReasonCode.INTERRUPTED_ROOM_COMING, "spot-itn", have=3)}
    page, served = visit(report([group("spot", 1, avoided_until=now, **peaks)], (), [notice], plan={"nodes": nodes}))
    for text in ("scheduled minimum 2 until", "minimum rises to 5 at", "avoided after an interruption"):
        expect(page.locator("#groups")).to_contain_text(text)
    expect(page.locator("#nodes .badge")).to_have_text("leaving")
    found = served.metrics()
    assert [found[f"nodetide_{name}", "spot"] for name in ("scheduled_min_nodes", "interruptions_total")] == [2, 1]


def test_a_node_that_is_due_shows_why_and_what_holds_it_up_in_every_view(visit, capsys):
    now = time.time()
    progress = replace(Memory().progress, due={"a-0": Due(Cause.DRIFTED, "version 3")}, expires_at={"a-0": now + 900})
    nodes = {"a-0": Reason(ReasonCode.WINDOW_CLOSED, "Sat 02:00-06:00", until=now + 600)}
    started = Event(EventKind.REPLACING, now, "a", ("a-1",), cause="expired")
    page, served = visit(
        report([group("a", 2)], (), [started], plan={"nodes": nodes}, memory=Memory(progress=progress))
    )
    for text in (
        f"Due for replacement {progress.due['a-0']}.",
        "disruption window (Sat 02:00-06:00)Until",
        "Maximum age at",
    ):
        expect(page.locator("#nodes")).to_contain_text(text)
    main(["explain", "node", "a-0", "--url", served.url])
    assert "(version 3).\nIt reaches its maximum age in 1" in capsys.readouterr().out
    found = served.metrics()
    assert found["nodetide_nodes_due_for_replacement", "drifted", "WindowClosed"] == 1
    assert found["nodetide_next_node_expiry_timestamp_seconds",] == pytest.approx(now + 900, abs=1)
    assert found["nodetide_replacements_total", "expired", "started"] == 1
