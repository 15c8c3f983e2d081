// Chart.js configurations for the curves and the nodes.

import { counted, duration, number, sentence } from "./text.js";

const ROW_PIXELS = 20;
const LABEL_PIXELS = 170;
const TICK_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400];

export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name.replaceAll(" ", "-")}`);

function draw(canvas, type, data, { scales, tooltip, ...rest }) {
  for (const scale of Object.values(scales)) {
    scale.ticks = { color: colour("muted"), maxRotation: 0, ...scale.ticks };
    scale.grid = { color: colour("line"), ...scale.grid };
    scale.title = { color: colour("muted"), padding: 0, ...scale.title };
  }
  const plugins = { legend: { display: false }, tooltip };
  const options = { animation: false, maintainAspectRatio: false, scales, plugins, ...rest };
  const chart = Chart.getChart(canvas);
  if (chart) Object.assign(chart, { data, options }).update();
  else new Chart(canvas, { type, data, options });
}

function timeAxis({ range: [min, max], origin }, titled) {
  const least = (max - min) / 7;
  const step = TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / 86400) * 86400;
  const ticks = [];
  for (let value = min; value <= max; value += step) ticks.push({ value });
  const start = new Date((origin + min) * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
  return {
    type: "linear",
    min,
    max,
    afterBuildTicks: (axis) => (axis.ticks = ticks),
    afterFit: (axis) => (axis.paddingRight = 24),
    ticks: { callback: (value) => duration(value - min) },
    title: { display: titled, text: `since ${start}` },
  };
}

// The same width in both charts of the nodes, so that their times line up.
const labelAxis = (axis) => ({ afterFit: (fitted) => (fitted.width = LABEL_PIXELS), ...axis });

export function drawCurve(canvas, { name, points }) {
  const line = {
    label: name,
    data: points.map(([x, y]) => ({ x, y })),
    borderColor: colour("training"),
    backgroundColor: colour("training"),
    borderWidth: 1.5,
    pointRadius: points.length < 20 ? 2 : 0,
  };
  draw(canvas, "line", { datasets: [line] }, {
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: {
      x: {
        type: "linear",
        ticks: { maxTicksLimit: 9, precision: 0, callback: number },
        title: { display: true, text: "step" },
      },
      y: { ticks: { maxTicksLimit: 7, callback: number } },
    },
    tooltip: {
      displayColors: false,
      callbacks: { title: ([{ raw }]) => `Step ${number(raw.x)}`, label: ({ raw }) => `${name}: ${raw.y}` },
    },
  });
}

export function drawCensus(canvas, nodes) {
  const datasets = nodes.phases.map((phase) => ({
    label: phase,
    data: nodes.census[phase].map(([x, y]) => ({ x, y })),
    backgroundColor: colour(phase),
    borderWidth: 0,
    pointRadius: 0,
    fill: "stack",
  }));
  const ticks = { stepSize: Math.ceil(nodes.count / 2) };
  draw(canvas, "line", { datasets }, {
    interaction: { mode: "index", intersect: false },
    scales: {
      x: timeAxis(nodes, false),
      y: labelAxis({ stacked: true, min: 0, max: nodes.count, ticks, title: { display: true, text: "all nodes" } }),
    },
    tooltip: {
      filter: ({ raw }) => raw.y > 0,
      callbacks: {
        title: ([item]) => (item ? duration(item.raw.x - nodes.range[0]) : ""),
        label: ({ raw, dataset }) => `${counted(raw.y, "node")} ${dataset.label}`,
      },
    },
  });
}

function spanTip({ phase, range: [start, end], pod, host, exit_code }) {
  const what = phase === "ended" ? `Ended, exit code ${exit_code ?? "unknown"}` : `${sentence(phase)} for ${duration(end - start)}`;
  return [what, host ? `${pod} on ${host}` : pod];
}

function rowLabel({ rank, role, host }, withRole) {
  const label = [`node ${rank}`, withRole && role, host].filter(Boolean).join(" · ");
  return label.length > 26 ? `${label.slice(0, 16)}…${label.slice(-9)}` : label;
}

export function drawTimeline(canvas, nodes) {
  const { rows, failures } = nodes;
  const withRole = rows.some(({ role }) => role !== rows[0].role);
  const labels = new Map(rows.map((row) => [row.rank, rowLabel(row, withRole)]));
  const spans = rows.flatMap(({ rank, spans }) => spans.map((span) => ({ ...span, rank })));
  const point = ({ rank, attempt }, x, tip) => ({ x, y: labels.get(rank), rank, attempt, tip });
  const crosses = {
    type: "scatter",
    label: "failed first",
    data: failures.filter(({ at }) => at <= nodes.range[1]).map((failure) => point(failure, failure.at, "Failed first")),
    pointStyle: "crossRot",
    pointRadius: 7,
    pointHoverRadius: 7,
    borderWidth: 3,
    hoverBorderWidth: 3,
    borderColor: colour("bad"),
    clip: false,
  };
  // Red is hard to see on the bars.
  const discs = { type: "scatter", data: crosses.data, pointRadius: 9, backgroundColor: colour("page"), clip: false };
  const bars = nodes.phases.map((phase) => ({
    label: phase,
    data: spans.filter((span) => span.phase === phase).map((span) => point(span, span.range, spanTip(span))),
    backgroundColor: colour(phase),
    grouped: false,
    barThickness: ROW_PIXELS - 6,
  }));
  const blamed = ({ index }) => failures.some(({ rank }) => rank === rows[index]?.rank);
  const ticks = { autoSkip: false, color: (tick) => colour(blamed(tick) ? "bad" : "muted") };
  canvas.parentElement.style.height = `${rows.length * ROW_PIXELS + 56}px`;
  draw(canvas, "bar", { labels: [...labels.values()], datasets: [crosses, discs, ...bars] }, {
    indexAxis: "y",
    scales: {
      x: { ...timeAxis(nodes, true), offset: false },
      y: labelAxis({ type: "category", offset: true, grid: { display: false }, ticks }),
    },
    tooltip: {
      displayColors: false,
      filter: (_, index) => index === 0,
      callbacks: { title: ([{ raw }]) => `Node ${raw.rank}, attempt ${raw.attempt}`, label: ({ raw }) => raw.tip },
    },
  });
}
