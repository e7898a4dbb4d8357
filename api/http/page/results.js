// The pods and nodes that the service found for the search box.

import { List, count, html } from "./dom.js";
import { NODE_COLUMNS, linkTo, podOutcome } from "./reasons.js";

const pods = new List("found-pods", {
  key: (one) => one.pod,
  columns: [
    ["Pod", "name", (one) => linkTo("pod", one.pod)],
    ["Why", "", (one) => (one.reason ? podOutcome(one) : html("span", "", "bound to ", linkTo("node", one.node)))],
  ],
});

const nodes = new List("found-nodes", { key: (node) => node.name, columns: NODE_COLUMNS });

const more = (number) => (number ? `${count(number)} more match. Type more of the name.` : "");

/** `results` is null unless a search has been answered. */
export function showResults(results) {
  const rows = (results?.pods ?? []).map(({ pod, node, reason, ruled_out }, at) => ({ pod, node, reason, ruled_out, open: at === 0 }));
  pods.show(rows, [], "", more(results?.pods_left_out));
  nodes.show(results?.nodes ?? [], [], "", more(results?.nodes_left_out));
  pods.section.hidden = !rows.length;
  nodes.section.hidden = !results?.nodes.length;
}
