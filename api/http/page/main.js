// Polls the service every few seconds while the page is visible, and keeps the last answers if polling fails.

import { drawCharts } from "./charts.js";
import { badge, clock, update } from "./dom.js";
import { showBanners, showLists, showTiles } from "./sections.js";

const EVERY_MS = 2000;
const TIMEOUT_MS = 5000;

const search = document.getElementById("search");
let answers = null;
let heardAt = Date.now() / 1000;
let lost = false;

async function get(path, ...refusals) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok && !refusals.includes(response.status)) throw new Error(`${path} answered ${response.status}`);
  return response.json();
}

async function ask() {
  const [status, { loops }] = await Promise.all([get("status"), get("loops")]);
  const planned = status.leading && loops.length > 0;
  const overview = planned ? await get("explain", 403, 409) : { detail: "" };
  if ("detail" in overview) return { status, loops, planned, withheld: `The list is not shown, as ${overview.detail}.` };
  return { status, loops, planned, overview };
}

function draw() {
  showBanners(answers?.status, lost && heardAt);
  if (!answers) return;
  const { status, loops, planned } = answers;
  const stale = lost || status.stale;
  const role = stale ? "stale" : status.dry_run ? "dry run" : status.leading ? "leader" : "standby";
  document.title = role === "leader" ? "Nodetide" : `Nodetide (${role})`;
  document.body.classList.toggle("stale", stale);
  update(document.getElementById("role"), [badge(role, { leader: "good", stale: "bad" }[role] ?? "info")]);
  document.getElementById("updated").textContent = `updated ${clock(heardAt)}`;
  for (const part of document.querySelectorAll(".planned")) part.hidden = !planned;
  showLists(answers, search.value.toLowerCase().split(/\s+/).filter(Boolean));
  if (planned) {
    showTiles(status);
    drawCharts(loops, status.limiter);
  }
}

async function refresh() {
  try {
    answers = await ask();
    [heardAt, lost] = [Date.now() / 1000, false];
  } catch {
    lost = true;
  }
  // A hidden page gets no animation frames, so polling stops until the page is visible again.
  setTimeout(() => requestAnimationFrame(refresh), EVERY_MS);
  draw();
}

search.addEventListener("input", draw);
window.addEventListener("resize", draw);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
refresh();
