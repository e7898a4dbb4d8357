// Kueue's quotas: a row for each flavor of each queue, which opens to show how its figures were reached.

import { List, badge, count, html, note } from "./dom.js";

const MOST_GROUPS = 12;

function sum({ queue, flavor, supply, groups }) {
  const resources = flavor.resources.map((one) => one.resource);
  const room = (group, resource) =>
    `${resource} ${group.allocatable[resource]}${group.overhead[resource] ? ` − ${group.overhead[resource]}` : ""}`;
  const parts = groups.map((group) => {
    const each = resources.filter((resource) => resource in group.allocatable).map((resource) => room(group, resource));
    return html("li", "", `${count(group.nodes)} × (${each.join(", ")})`, note(`${group.id}, ${group.counted}`));
  });
  const more = supply.groups.length - groups.length;
  const totals = resources.map((resource) => `${resource} ${supply.total[resource] ?? "unknown"}`).join(", ");
  const sources = [[supply.groups.length, "group(s)"], [supply.live_nodes, "live node(s)"]].filter(([number]) => number);
  if (!sources.length) return html("span", "quiet", "no node counts for it");
  return html(
    "details",
    "",
    html("summary", "", `${queue.share_percent}% of ${sources.map(([number, what]) => `${count(number)} ${what}`).join(" and ")}`),
    html("ul", "", parts, more > 0 && html("li", "", `${count(more)} more groups`), html("li", "", `In all: ${totals}`)),
  );
}

function figures({ flavor }) {
  return flavor.resources.map(({ resource, quota, nominal, caveat }) =>
    html("div", "", `${resource} `, html("strong", "", quota), quota !== nominal && html("span", "quiet", ` now ${nominal}`), note(caveat?.text)),
  );
}

const state = ({ queue }) => (queue.trouble ? ["left alone", "bad"] : queue.managed ? ["managed", "good"] : ["not opted in", ""]);

const list = new List("quota", {
  key: ({ queue, flavor }) => `${queue.kind} ${queue.name} ${flavor.name}`,
  words: (row) => [row.queue.kind, row.queue.name, row.flavor.name, state(row)[0], ...row.supply.groups],
  columns: [
    ["Queue", "name", ({ queue, flavor }) => [queue.name, note(`${queue.kind}, flavor ${flavor.name}`)]],
    ["State", "short", (row) => badge(...state(row))],
    ["Quota", "", figures],
    ["How it was reached", "", (row) => [sum(row), row.queue.trouble && html("p", "bad", row.queue.trouble.text)]],
  ],
});

export function showQuota({ queues, supplies, groups }, terms) {
  const byId = new Map(groups.map((group) => [group.id, group]));
  const inOrder = queues.toSorted((a, b) => Boolean(b.trouble) - Boolean(a.trouble));
  const rows = inOrder.flatMap(({ flavors, ...queue }) =>
    flavors.map((flavor) => {
      const supply = supplies[flavor.supply];
      return { queue, flavor, supply, groups: supply.groups.slice(0, MOST_GROUPS).map((id) => byId.get(id)) };
    }),
  );
  list.section.hidden = !rows.length;
  list.show(rows, terms, "");
}
