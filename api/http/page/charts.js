// The two charts. Loops come in bursts, so both are drawn over equal slices of time rather than loop by loop.

import { clock, html, span, svg } from "./dom.js";

const SLICES = 60;
const SHORTEST_SLICE = 5;
const PHASES = { observe: "observe", scale_up: "scale up", scale_down: "scale down", act: "act" };
const [LEFT, TOP, AXIS] = [54, 8, 20];

const endOf = (loop) => loop.started_at + loop.duration_seconds;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const legend = (entries) => html("div", "legend", entries.map(([name, classes]) => html("span", classes, name)));

/** For each slice: its slowest loop, and the requests and waits, each spread over the time since the loop before. */
function slice(loops) {
  const end = endOf(loops.at(-1));
  const step = Math.max(SHORTEST_SLICE, Math.ceil((end - loops[0].started_at) / SLICES));
  const start = end - step * SLICES;
  const indexOf = (moment) => Math.max(0, Math.min(SLICES - 1, Math.floor((moment - start) / step)));
  const slices = Array.from({ length: SLICES }, (_, at) => ({ from: start + at * step, waited: 0, rates: new Map() }));
  loops.forEach((loop, at) => {
    const to = endOf(loop);
    const own = slices[indexOf(to)];
    if (loop.duration_seconds >= (own.slowest?.duration_seconds ?? 0)) own.slowest = loop;
    own.waited += loop.limiter_wait_seconds;
    // The first loop has no predecessor, so the period of its requests is unknown.
    if (!at) return;
    const from = Math.min(endOf(loops[at - 1]), to - 0.001);
    for (const one of slices.slice(indexOf(from), indexOf(to) + 1)) {
      const share = Math.max(0, Math.min(to, one.from + step) - Math.max(from, one.from)) / (to - from);
      for (const [host, sent] of Object.entries(loop.requests)) {
        one.rates.set(host, (one.rates.get(host) ?? 0) + (sent * share) / step);
      }
    }
  });
  return { slices, start, end, step };
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

/** Stacked bars. Each series is [name, class, slice => value], and each limit is drawn as a line. */
function bars({ slices, start, end }, series, { width, height, format, least, limits = [], axis = true }) {
  const stacks = slices.map((one) => series.map(([, , value]) => value(one) ?? 0));
  const peak = Math.max(...stacks.map(sum));
  const top = roundUp(Math.max(least, peak, ...limits.map((limit) => limit * 1.1)));
  const bottom = height - (axis ? AXIS : TOP);
  const y = (value) => bottom - (value / top) * (bottom - TOP);
  const pitch = Math.max(0, width - LEFT) / SLICES;
  const line = (value, classes) => svg("line", { class: classes, x1: LEFT, x2: width, y1: y(value), y2: y(value) });
  const label = (x, at, anchor, text) => svg("text", { x, y: at, "text-anchor": anchor }, text);
  const described = `${series.map(([name]) => name).join(", ")}: at most ${format(peak)} since ${clock(start)}`;

  const bar = (stack, at) => {
    const parts = stack.map((value, index) => {
      const [under, over] = [y(sum(stack.slice(0, index))), y(sum(stack.slice(0, index + 1)))];
      const box = { x: LEFT + at * pitch, y: over, width: pitch * 0.8, height: under - over };
      return value > 0 && svg("rect", { class: series[index][1], ...box });
    });
    const figures = stack.map((value, index) => `${series[index][0]}: ${format(value)}`);
    return sum(stack) > 0 && svg("g", {}, svg("title", {}, [clock(slices[at].from), ...figures].join("\n")), parts);
  };
  return svg(
    "svg",
    { class: "chart", width, height, role: "img", "aria-label": described },
    (height > 100 ? [0, top / 2, top] : [0, top]).flatMap((value) => [
      line(value, "grid"),
      label(LEFT - 6, y(value) + 4, "end", value ? format(value) : "0"),
    ]),
    stacks.map(bar),
    limits.map((limit) => line(limit, "limit")),
    axis && [label(LEFT, height - 4, "start", clock(start)), label(width, height - 4, "end", clock(end))],
  );
}

export function drawCharts(loops, limiter) {
  const [times, requests] = ["#loops .body", "#requests .body"].map((selector) => document.querySelector(selector));
  const sliced = slice(loops);

  const phases = Object.entries(PHASES).map(([key, name], at) => [name, `s${at}`, (one) => one.slowest?.phases[key]]);
  const waits = [[`limiter waits, added up over each ${span(sliced.step)}`, "wait", (one) => one.waited]];
  const common = { width: times.clientWidth, format: span };
  times.replaceChildren(
    legend(phases),
    bars(sliced, phases, { ...common, height: 116, least: 0.002, axis: false }),
    legend(waits),
    bars(sliced, waits, { ...common, height: 64, least: 1 }),
  );

  const hosts = Object.keys(limiter.hosts).map((host, at) => [host, `s${at % 4}`, (one) => one.rates.get(host)]);
  const limits = [["limit", limiter.qps], ["provider's limit", limiter.provider_qps]].filter(([, qps]) => qps > 0);
  requests.replaceChildren(
    legend([...hosts, ...limits.map(([name, qps]) => [`${name}: ${qps}`, "limit"])]),
    bars(sliced, hosts, {
      width: requests.clientWidth,
      height: 204,
      format: (rate) => `${+rate.toPrecision(3)}`,
      least: 1,
      limits: limits.map(([, qps]) => qps),
    }),
  );
}
