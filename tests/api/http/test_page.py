"""The page, in a real Chromium."""

import contextlib
import time

import pytest
from playwright.sync_api import expect

from autoscaler.model.events import Event, EventKind
from autoscaler.model.health import Freshness, Problem
from autoscaler.model.reasons import Reason, ReasonCode
from tests.api.http.serving import Served
from tests.batch import BatchWorld, flavor, queue
from tests.reports import busy, grew, group, large, pods, refused, report, standby
from tests.rig import daemon_set

expect.set_options(timeout=30_000)


@pytest.fixture
def visit(browser):
    """Opens the page. The test fails on a script error, a breach of the page's policy, or a request elsewhere."""
    faults = []
    with contextlib.ExitStack() as stack:

        def open_page(shown, width=1280, **settings):
            served = stack.enter_context(Served(shown, **settings))
            page = stack.enter_context(browser.new_page(viewport={"width": width, "height": 900}))
            page.on("pageerror", faults.append)
            page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
            page.on("request", lambda request: request.url.startswith(served.url) or faults.append(request.url))
            page.goto(served.url)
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
    page.keyboard.type("TRAIN")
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
    expect(page.locator("#banners")).to_contain_text("The loop last came round")
    served.server.close()
    expect(page.locator("#banners")).to_contain_text("The service has not answered")
    expect(page.locator("#groups td.name")).to_have_text(["a"])


def test_a_dry_run_says_that_its_decisions_were_not_carried_out(visit):
    page, _ = visit(report(events=[grew("a", 0, 1)]), dry_run=True)
    expect(page.locator("#banners")).to_contain_text("Dry run.")
    expect(page.locator("#decisions")).to_contain_text("not done: raised a")


def test_a_connection_that_may_not_see_workloads_gets_counts(visit):
    page, served = visit(busy())
    refusal = served.get("/explain", Host="192.0.2.7")
    page.route("**/explain", lambda route: route.fulfill(status=refusal.status, body=refusal.data))
    expect(page.locator("#pending")).to_contain_text("24 Growing, 2 NoGroup")
    expect(page.locator("#decisions")).to_contain_text("raised general from 6 to 9")
    expect(page.locator("main")).not_to_contain_text("shop")
