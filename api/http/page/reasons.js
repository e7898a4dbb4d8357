// Why a pod is pending and why a node stays, as the lists and the search results both show it.

import { badge, clock, count, html, note } from "./dom.js";

export const NODE_TONES = { leaving: "info", unneeded: "info", blocked: "warn", staying: "" };

const outlook = (reason) => [reason.until && `Until ${clock(reason.until)}.`, reason.remedy].filter(Boolean).join(" ");
export const because = (reason) => reason && html("div", "reason", reason.text, note(outlook(reason)));

/** The address of a search. The page opens with that search when it is loaded from there. */
export const addressOf = (query) => `#${encodeURIComponent(query).replaceAll("%2F", "/")}`;

export function linkTo(kind, name) {
  const link = html("a", "", name);
  link.href = addressOf(`${kind}/${name}`);
  return link;
}

/** A pending pod's outcome. If no group can take it, the nearest group's reason opens to show those of all groups. */
export function podOutcome({ pod, reason, ruled_out: ruledOut, open = false }) {
  const details = html("details");
  details.dataset.query = `pod/${pod}`;
  details.open = open;
  const link = html("p", "quiet", "Pod ", linkTo("pod", pod));
  if (!ruledOut.length) {
    details.append(html("summary", "", reason.text), note(outlook(reason)), link);
    return details;
  }
  const entries = ruledOut.map(({ reason: why, others, groups, count: all }) => {
    const rest = all > groups.length ? ` and ${count(all - groups.length)} more` : "";
    return html("li", "", html("p", "groups", groups.join(", ") + rest), [why, ...others].map(because));
  });
  const summary = html("summary", "", html("span", "bad", reason.text), `: ${ruledOut[0].reason.text}`);
  if (ruledOut.length > 1) summary.append(html("span", "quiet", ` +${ruledOut.length - 1} more`));
  details.append(summary, html("ul", "", entries), link);
  return details;
}

export const NODE_COLUMNS = [
  ["Node", "name", (node) => [linkTo("node", node.name), note(node.group)]],
  ["State", "short", (node) => badge(node.state, NODE_TONES[node.state])],
  ["Why", "", (node) => [
    node.due && html("div", "reason", `Due for replacement ${node.due.text}.`),
    ...[node.reason, ...node.others].map(because),
    note(node.expires_at && `Maximum age at ${clock(node.expires_at)}.`),
    note(node.others_left_out > 0 ? `And ${count(node.others_left_out)} more, which the node's link shows.` : ""),
  ]],
];
