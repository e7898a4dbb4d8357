// What the cluster costs: the tiles, and the list by namespace.

import { List, html } from "./dom.js";

const HOURS_PER_MONTH = 730;

export const money = (amount, digits = 2) =>
  amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
export const estimate = (isEstimate) => isEstimate && html("span", "quiet", "estimate ");
const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;

export function costTiles({ hourly, unused_hourly: unused, is_estimate: isEstimate }) {
  const label = isEstimate ? ", estimate" : "";
  return [
    ["Cost an hour", money(hourly), `${money(hourly * HOURS_PER_MONTH, 0)} a month${label}`],
    ["Unused", money(unused), `${percent(unused, hourly)} of the cost${label}`],
  ];
}

const namespaces = new List("namespaces", {
  first: 8,
  key: (one) => one.namespace,
  words: (one) => [one.namespace],
  columns: [
    ["Namespace", "", (one) => one.namespace],
    ["An hour", "number", (one) => [estimate(one.is_estimate), money(one.hourly, 3)]],
    ["Share", "number", (one) => one.share],
  ],
});

export function showNamespaces(costs, total, terms, whenEmpty) {
  const rows = costs.map((one) => ({ ...one, share: percent(one.hourly, total.hourly) }));
  namespaces.show(rows, terms, whenEmpty, "Each is charged for what its pods request. The rest is unused.");
}
