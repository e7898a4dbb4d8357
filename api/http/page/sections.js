// Renders each section of the page from the service's responses.

import { costTiles, estimate, money, showNamespaces } from "./costs.js";
import { List, badge, clock, count, html, span, update } from "./dom.js";
import { showQuota } from "./quota.js";
import { NODE_COLUMNS, NODE_TONES, because, podOutcome } from "./reasons.js";

// In the order in which the person on call should see them.
const GROUP_TONES = { unhealthy: "bad", backoff: "bad", paused: "warn", growing: "info", shrinking: "info", steady: "" };

function inOrder(items, tones) {
  const states = Object.keys(tones);
  return items.toSorted((a, b) => states.indexOf(a.state) - states.indexOf(b.state));
}

const listed = (parts) => parts.filter(([number]) => number).map(([number, what]) => `${count(number)} ${what}`).join(", ");

function range(group) {
  const part = (classes, size) => {
    const element = html("span", classes);
    element.style.width = `${Math.min(100, (100 * size) / (group.max || 1))}%`;
    return element;
  };
  const parts = [part("target", group.target), part("ready", group.ready), group.min > 0 && part("floor", group.min)];
  return html("div", "range", html("span", "", group.min), html("span", "track", parts), html("span", "", group.max));
}

function groupNotes(group) {
  const nodes = listed([
    [group.awaited + group.starting, "on the way"],
    [group.unready, "unready"],
    [group.suspended, "suspended"],
    [group.given_up, "failed"],
    [group.unneeded, "unneeded"],
    [group.deleting, "leaving"],
  ]);
  const { scheduled_min: current, next_scheduled_min: coming } = group;
  const remarks = [
    nodes,
    group.target >= group.max && "at its maximum",
    group.pause === "scale-down" && "scale-down paused",
    current && `scheduled minimum ${current.nodes} until ${clock(current.closes)}`,
    coming && `minimum rises to ${coming.nodes} at ${clock(coming.raised_at)} for ${coming.window}`,
    group.avoided_until && `avoided after an interruption until ${clock(group.avoided_until)}`,
  ];
  return [html("div", "quiet", remarks.filter(Boolean).join(", ")), because(group.cannot_grow)];
}

const problems = new List("problems", {
  key: (problem) => problem.subject,
  words: (problem) => [problem.subject, problem.message],
  columns: [["Subject", "name", (problem) => problem.subject], ["What is wrong", "", (problem) => problem.message]],
});

const pending = new List("pending", {
  key: (one) => `${one.workload} ${one.reason.code}`,
  words: (one) => [one.workload, one.pod, one.reason.text, ...one.ruled_out.map((entry) => entry.reason.text)],
  columns: [
    ["Workload", "name", (one) => one.workload],
    ["Pods", "number", (one) => count(one.count)],
    ["Why", "", podOutcome],
  ],
});

const groups = new List("groups", {
  key: (group) => group.id,
  words: (group) => [group.id, group.state, group.cannot_grow?.text],
  columns: [
    ["Group", "name", (group) => group.id],
    ["State", "short", (group) => badge(group.state, GROUP_TONES[group.state])],
    ["Ready", "number", (group) => group.ready],
    ["Target", "number", (group) => group.target],
    ["Between min and max", "short", range],
    ["Node-hour", "number", (group) => [estimate(group.price_is_estimate), money(group.hourly_price, 3)]],
    ["An hour", "number", (group) => money(group.cost.hourly)],
    ["Unused", "number", (group) => money(group.cost.unused_hourly)],
    ["Notes", "", groupNotes],
  ],
});

const nodes = new List("nodes", {
  key: (node) => node.name,
  words: (node) => [node.name, node.group, node.state, node.due?.cause, ...[node.reason, ...node.others].map((reason) => reason.text)],
  columns: NODE_COLUMNS,
});

const decisions = new List("decisions", {
  key: (one) => `${one.at} ${one.text}`,
  words: (one) => [one.text],
  columns: [
    ["Time", "short quiet", (one) => clock(one.at)],
    ["What", "", (one) => html("span", one.failed ? "bad" : "", one.text)],
  ],
});

const caches = new List("caches", {
  first: 5,
  key: (cache) => cache.name,
  words: (cache) => [cache.name, cache.error],
  columns: [
    ["Cache", "name", (cache) => cache.name],
    ["Age", "number", ({ age_seconds: age }) => (age === null ? "–" : age < 1 ? "< 1 s" : span(Math.round(age)))],
    ["State", "", (cache) =>
      cache.error ? html("span", "bad", cache.error) : cache.synced ? badge("current", "good") : badge("filling", "warn")],
  ],
});

const hosts = new List("hosts", {
  key: ([host]) => host,
  words: ([host]) => [host],
  columns: [
    ["Host", "", ([host]) => host],
    ["Requests", "number", ([, usage]) => count(usage.requests)],
    ["Limiter waits", "number", ([, usage]) => span(usage.waited_seconds)],
  ],
});

const banner = ([tone, title, text]) => html("p", `banner ${tone}`, html("strong", "", title), " ", text);

/** The one line that stays in view while the page is out of date. */
function whyStale(status, lostSince) {
  if (lostSince) return ["bad", "Stale.", `The service has not answered since ${clock(lostSince)}.`];
  if (status?.outage) {
    const { planned_at: plannedAt } = status.outage;
    const shown = plannedAt ? `This is the last plan, from ${clock(plannedAt)}.` : "This replica has no plan to show.";
    return ["bad", plannedAt ? "Stale." : "Not ready.", `The API server is out of reach, so nothing is scaled. ${shown}`];
  }
  return status?.stale && ["bad", "Stale.", `The loop last came round at ${clock(status.reported_at)}.`];
}

export function showBanners(status, lostSince) {
  update(document.getElementById("stale"), [whyStale(status, lostSince)].filter(Boolean).map(banner));
  // An outage also makes a replica unready, halts it and costs it the Lease. That needs no further banners.
  const reachable = status && !status.outage;
  const banners = [
    status?.not_healthy && ["bad", "Unhealthy:", status.not_healthy],
    reachable && status.not_ready && ["warn", "Not ready:", status.not_ready],
    reachable && status.halted && ["bad", "Nothing is added or removed:", `${status.halted.text}. ${status.halted.remedy}`],
    status?.pause === "scale-down" && ["warn", "Scale-down is paused.", "Groups still grow."],
    status?.dry_run && ["info", "Dry run.", "Nothing is written. Decisions are what would have been done."],
    reachable && !status.leading && [
      "info",
      "Standby.",
      status.leader ? `Groups, pods and decisions are shown by the leader, ${status.leader}.` : "No replica leads yet.",
    ],
  ].filter(Boolean);
  update(document.getElementById("banners"), banners.map(banner));
}

export function showTiles({ nodes: all, pending_pods: waiting, unserved_pods: unserved, groups: each, loop, limiter, cost }) {
  const ailing = each.filter((group) => GROUP_TONES[group.state] === "bad").length;
  const growing = each.filter((group) => group.state === "growing").length;
  const changing = [
    [all.awaited + all.starting, "on the way"],
    [all.unready, "unready"],
    [all.suspended, "suspended"],
    [all.deleting, "leaving"],
  ];
  const pods = Object.values(waiting).reduce((total, number) => total + number, 0);
  const limited = limiter.qps > 0;
  const tiles = [
    ["Pending pods", count(pods), unserved ? `${count(unserved)} that no group can take` : "none is refused", unserved],
    ["Ready nodes", count(all.ready), listed(changing) || "none is changing"],
    ["Node groups", count(each.length), listed([[ailing, "failing"], [growing, "growing"]]) || "none is failing", ailing],
    ...costTiles(cost),
    ["Last loop", span(loop.last_duration_seconds), `number ${count(loop.count)}`],
    ["Request limit", limited ? `${limiter.qps} qps` : "none", limited ? `burst ${limiter.burst}` : "--kube-api-qps sets one"],
  ];
  const tile = ([name, value, detail, alarm]) =>
    html("div", "", html("dt", "", name), html("dd", "value", value), html("dd", alarm ? "bad" : "quiet", detail));
  update(document.getElementById("tiles"), tiles.map(tile));
}

/** Without an overview, this connection may not see workloads: `withheld` says so, and counts stand in for names. */
export function showLists({ status, loops, overview, withheld }, terms, results) {
  problems.section.hidden = !status.problems.length || Boolean(status.outage);
  problems.show(status.problems, terms, "");
  groups.show(inOrder(status.groups, GROUP_TONES), terms, "No node group was found. Check --node-group-auto-discovery and --nodes.");
  showQuota(status.quota, terms);
  const trouble = (cache) => (cache.error ? 2 : cache.synced ? 0 : 1);
  const byTrouble = status.caches.toSorted((a, b) => trouble(b) - trouble(a));
  const brief = (cache) => (status.outage && cache.error ? { ...cache, error: "out of reach" } : cache);
  caches.show(byTrouble.map(brief), terms, "No cache has been started yet.", status.outage?.error);
  const dropped = listed([[status.limiter.dropped_writes, "events or status writes were dropped."]]);
  hosts.show(Object.entries(status.limiter.hosts), terms, "None has been sent yet.", dropped);

  const recent = overview?.decisions ?? loops.flatMap((loop) => loop.decisions).reverse();
  decisions.show(recent, terms, "Nothing has been decided yet.");
  showNamespaces(overview?.namespaces ?? [], status.cost, terms, withheld ?? "No pod runs on a group's node.");
  if (!overview) {
    const counts = listed(Object.entries(status.pending_pods).map(([code, number]) => [number, code]));
    pending.show([], terms, counts ? `${counts}. ${withheld}` : "No pod is pending.");
    nodes.show([], terms, `${count(status.nodes.unneeded)} unneeded, ${count(status.nodes.deleting)} leaving. ${withheld}`);
    return;
  }
  const leftOut = listed([[overview.pending_left_out, "smaller workloads are left out; search finds every pod."]]);
  pending.show(overview.pending, terms, "No pod is pending.", leftOut);
  const found = new Set(results?.nodes.map((node) => node.name));
  const notable = overview.nodes.filter((node) => (terms.length ? !found.has(node.name) : node.due || node.state !== "staying"));
  nodes.show(inOrder(notable, NODE_TONES), terms, "No node is leaving or blocked. Search for a node to see why it stays.");
}
