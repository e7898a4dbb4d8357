// Polls the service every few seconds while the page is visible, and keeps the last answers if polling fails.

import { drawCharts } from "./charts.js";
import { badge, clock, update } from "./dom.js";
import { addressOf } from "./reasons.js";
import { showResults } from "./results.js";
import { showBanners, showLists, showTiles } from "./sections.js";

const EVERY_MS = 2000;
const TIMEOUT_MS = 5000;
const TYPING_PAUSE_MS = 150;

const search = document.getElementById("search");
let answers = null;
let heardAt = Date.now() / 1000;
let lost = false;
let searched = { query: "", results: null };
let typingTimer;

async function get(path, ...refusals) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok && !refusals.includes(response.status)) throw new Error(`${path} answered ${response.status}`);
  return response.json();
}

async function ask() {
  const [status, { loops }] = await Promise.all([get("status"), get("loops")]);
  const planned = status.outage ? Boolean(status.outage.planned_at) : status.leading && loops.length > 0;
  const overview = planned ? await get("explain", 403, 409) : { detail: "" };
  if ("detail" in overview) return { status, loops, planned, withheld: overview.detail && `Names are not shown, as ${overview.detail}.` };
  return { status, loops, planned, overview };
}

/** Asks the service for pods and nodes by name, since the overview lists only some of them. */
async function lookUp() {
  const query = search.value.trim();
  const answer = query && answers?.overview && (await get(`explain/search?q=${encodeURIComponent(query)}`).catch(() => null));
  if (query === search.value.trim() && (answer || query !== searched.query)) searched = { query, results: answer || null };
}

function searchRemark(query) {
  if (!query) return "";
  if (!answers.overview) return `Pods and nodes are not searched. ${answers.withheld}`;
  if (query !== searched.query) return "";
  if (!searched.results) return "Pods and nodes are not searched, as the service does not answer.";
  return document.querySelector("section:not([hidden], .unmatched) > table:not([hidden])") ? "" : "Nothing matches.";
}

function draw() {
  showBanners(answers?.status, lost && heardAt);
  if (!answers) return;
  const { status, loops, planned } = answers;
  const stale = lost || status.stale || Boolean(status.outage);
  const role = stale ? "stale" : status.dry_run ? "dry run" : status.leading ? "leader" : "standby";
  document.title = role === "leader" ? "Nodetide" : `Nodetide (${role})`;
  document.body.classList.toggle("stale", stale);
  update(document.getElementById("role"), [badge(role, { leader: "good", stale: "bad" }[role] ?? "info")]);
  document.getElementById("updated").textContent = `updated ${clock(heardAt)}`;
  for (const part of document.querySelectorAll(".planned")) part.hidden = !planned;
  const query = search.value.trim();
  const results = query && answers.overview ? searched.results : null;
  document.body.classList.toggle("searching", Boolean(query));
  showResults(results);
  showLists(answers, query.toLowerCase().split(/\s+/).filter(Boolean), results);
  const remark = document.getElementById("search-remark");
  remark.textContent = searchRemark(query);
  remark.hidden = !remark.textContent;
  if (planned && !query) {
    showTiles(status);
    drawCharts(loops, status.limiter);
  }
}

async function refresh() {
  try {
    answers = await ask();
    await lookUp();
    [heardAt, lost] = [Date.now() / 1000, false];
  } catch {
    lost = true;
  }
  // A hidden page gets no animation frames, so polling stops until the page is visible again.
  setTimeout(() => requestAnimationFrame(refresh), EVERY_MS);
  draw();
}

function setAddress(query) {
  history.replaceState(null, "", query ? addressOf(query) : location.pathname);
}

function startSearch() {
  setAddress(search.value.trim());
  draw();
  window.scrollTo(0, 0);
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => lookUp().then(draw), TYPING_PAUSE_MS);
}

function queryInAddress() {
  // Unlike decodeURIComponent, this accepts a stray percent sign.
  return new URLSearchParams(`q=${location.hash.slice(1)}`).get("q");
}

search.value = queryInAddress();
search.addEventListener("input", startSearch);
window.addEventListener("hashchange", () => {
  search.value = queryInAddress();
  startSearch();
});
// Opening a pod's row makes the address a link to that pod. The click comes before the row opens or closes.
document.addEventListener("click", ({ target }) => {
  const details = target.closest("summary")?.parentElement;
  if (details?.dataset.query) setAddress(details.open ? search.value.trim() : details.dataset.query);
});
window.addEventListener("resize", draw);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
refresh();
