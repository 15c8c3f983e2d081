// Fills the page from a report. What a pod printed only ever becomes a text node or a chart's label.

import { colour, drawCensus, drawCurve, drawTimeline } from "./charts.js";
import { billed, byId, counted, duration, element, number, sentence } from "./text.js";

const built = new WeakMap();

// Leaves an unchanged part alone, so that a refresh takes away no selection, scroll position or open menu.
function rebuild(parent, data, children) {
  const key = JSON.stringify(data);
  if (built.get(parent) !== key) parent.replaceChildren(...children());
  built.set(parent, key);
}

const write = (parent, text) => rebuild(parent, text, () => [text]);

function offer(select, values, chosen, label = String) {
  rebuild(select, values, () => values.map((value) => new Option(label(value), value)));
  if (select.value !== String(chosen)) select.value = chosen;
}

function tile(id, figure, ...notes) {
  write(byId(id).querySelector(".figure"), figure);
  write(byId(id).querySelector(".muted"), notes.filter(Boolean).join(" · "));
}

function explanation({ details = [], last_lines = [], rank, remedy }) {
  const parts = details.map((detail) => element("p", detail.startsWith(" ") ? "frame" : "", detail));
  if (last_lines.length) {
    parts.push(element("p", "muted", `Last lines from node ${rank}:`), element("pre", "", last_lines.join("\n")));
  }
  if (remedy) parts.push(element("p", "", element("strong", "", "Next: "), remedy));
  return parts;
}

function showDiagnosis({ diagnosis, state }) {
  const box = Object.assign(byId("diagnosis"), { hidden: !diagnosis, className: state });
  if (!diagnosis) return;
  rebuild(box, diagnosis, () => {
    const parts = [element("h2", "", sentence(diagnosis.summary)), ...explanation(diagnosis)];
    // A traceback's point is its last line.
    requestAnimationFrame(() => box.querySelector("pre")?.scrollTo(0, 1e9));
    return parts;
  });
}

function showRestarts({ restarts }) {
  byId("restarts").hidden = !restarts.length;
  rebuild(byId("restarts"), restarts, () => [
    element("h2", "", "Why it restarted"),
    ...restarts.map(({ attempt, diagnosis }) => {
      const line = `Attempt ${attempt}: ${diagnosis?.summary ?? "ended while this task was not watching."}`;
      return element("details", "", element("summary", "", line), ...explanation(diagnosis ?? {}));
    }),
  ]);
}

function showProgress({ progress }) {
  const bar = byId("progress").querySelector("progress");
  bar.hidden = !progress?.total_steps;
  if (!progress) {
    const example = 'TRAINJOB_METRICS {"step": 20, "total_steps": 200, "loss": 0.05}';
    return tile("progress", "Nothing reported", `Set metric_patterns, or have rank 0 print lines such as ${example}`);
  }
  const { step, total_steps, seconds_remaining, seconds_since_report } = progress;
  if (total_steps) Object.assign(bar, { max: total_steps, value: step });
  tile(
    "progress",
    `Step ${number(step)}${total_steps ? ` of ${number(total_steps)}` : ""}`,
    seconds_remaining > 0 && `about ${duration(seconds_remaining)} left`,
    seconds_since_report !== null && `reported ${duration(seconds_since_report)} ago`,
  );
}

function showTime({ seconds_elapsed, seconds_since_change, restart_count, failed_machines, accelerator_seconds }) {
  tile(
    "elapsed",
    duration(seconds_elapsed),
    restart_count ? counted(restart_count, "restart") : "no restarts",
    failed_machines.length && `hardware errors on ${failed_machines.join(", ")}`,
    seconds_since_change > 60 && `nothing new for ${duration(seconds_since_change)}`,
  );
  byId("accelerators").hidden = !accelerator_seconds;
  if (!accelerator_seconds) return;
  const { used, waiting } = accelerator_seconds;
  tile("accelerators", `${billed(used)} used`, `${billed(waiting)} before training began`);
}

function showGoodput({ goodput }) {
  if (!goodput) return tile("goodput", "Unknown", "No steps were reported");
  const { share, starting, silent, restarting, repeated } = goodput;
  const losses = [[starting, "starting"], [silent, "silent"], [restarting, "restarting"], [repeated, "on steps done twice"]];
  const notes = losses.filter(([seconds]) => seconds >= 0.5).map(([seconds, how]) => `${duration(seconds)} ${how}`);
  tile("goodput", `${(100 * share).toFixed(1)}%`, ...notes);
}

function showNotice({ notice }) {
  byId("notice").hidden = !notice;
  if (notice) rebuild(byId("notice"), notice, () => [element("h2", "", `Silent: ${notice.summary}`), ...explanation(notice)]);
}

function showCurves({ curves }) {
  const parent = byId("curves");
  rebuild(parent, curves.map(({ name }) => name), () => {
    parent.querySelectorAll("canvas").forEach((canvas) => Chart.getChart(canvas)?.destroy());
    return curves.map(({ name }) => {
      const title = element("h2", "", element("span", "", name), element("span", ""));
      const canvas = Object.assign(element("canvas", ""), { role: "img", ariaLabel: `${name} by step` });
      return element("section", "", title, element("div", "chart", canvas));
    });
  });
  curves.forEach((curve, index) => {
    const card = parent.children[index];
    const finite = curve.not_finite_since === null;
    const last = Object.assign(card.querySelector("h2").lastChild, { className: finite ? "" : "bad" });
    write(last, finite ? number(curve.points.at(-1)[1]) : `not finite since step ${number(curve.not_finite_since)}`);
    drawCurve(card.querySelector("canvas"), curve);
  });
}

function showLegend({ phases, failures }) {
  rebuild(byId("legend"), [phases.map(colour), failures.length], () => {
    const entries = phases.map((phase) => {
      const swatch = element("i", "");
      swatch.style.background = colour(phase);
      return element("span", "", swatch, phase);
    });
    return failures.length ? [...entries, element("span", "bad", "✕ failed first")] : entries;
  });
}

function showNodes({ nodes }) {
  byId("nodes").hidden = !nodes;
  if (!nodes) return;
  write(byId("node-count"), counted(nodes.count, "node"));
  showLegend(nodes);
  offer(byId("period"), nodes.periods, nodes.period);
  byId("many").hidden = !nodes.census;
  if (nodes.census) {
    const before = nodes.page * nodes.page_size;
    const through = before + nodes.rows.length;
    const range = `${number(before + 1)} to ${number(through)} of ${number(nodes.matches)}`;
    write(byId("paging"), nodes.matches ? `${range}: failed nodes, then the last to reach the gate` : "No such node");
    byId("previous").disabled = !before;
    byId("next").disabled = through >= nodes.matches;
    drawCensus(byId("census"), nodes);
  }
  drawTimeline(byId("timeline"), nodes);
}

export function render(report) {
  Object.assign(byId("state"), { hidden: !report.state, className: report.state ?? "" });
  write(byId("state"), report.headline ?? "");
  write(byId("detail"), sentence(report.absence ?? report.detail));
  write(byId("job"), report.job ?? "");
  byId("tries").hidden = report.tries.length < 2 && report.try_number < 2;
  offer(byId("tries"), report.tries, report.try_number, (value) => `Try ${value}`);
  byId("report").hidden = Boolean(report.absence);
  if (report.absence) return;
  const parts = [showDiagnosis, showNotice, showProgress, showTime, showGoodput, showCurves, showNodes, showRestarts];
  for (const show of parts) show(report);
}
