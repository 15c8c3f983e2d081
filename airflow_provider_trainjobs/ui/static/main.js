// Keeps the page in step with its task, and with the Airflow page around it.

import { render } from "./render.js";
import { byId } from "./text.js";

const WATCHING_MS = 3000;
const IDLE_MS = 15000;
const REFUSALS = {
  401: "Your session has ended. Reload the page to sign in again.",
  403: "You may not read the task logs of this DAG, so its training jobs are hidden too.",
};

const { dag_id: dagId, ...task } = Object.fromEntries(new URLSearchParams(location.search));
if (!/^\d+$/.test(task.map_index)) delete task.map_index; // Airflow leaves its placeholder in for an unmapped task

let address, choice, report, timer, request;

// Airflow tells a tab neither the try nor the loop pass, but has both in its own address.
function followAddress() {
  if (address === parent.location.search) return;
  address = parent.location.search;
  const given = [...new URLSearchParams(address)];
  choice = Object.fromEntries(given.filter(([name]) => ["try_number", "region_id", "region_index"].includes(name)));
  byId("find").value = "";
  refresh();
}

function followTheme() {
  const outer = parent.document.documentElement;
  const dark = parent === window ? matchMedia("(prefers-color-scheme: dark)").matches : outer.classList.contains("dark");
  document.documentElement.classList.toggle("dark", dark);
  if (report) render(report);
}

async function load(signal) {
  const query = new URLSearchParams({ ...task, ...choice });
  const reply = await fetch(`dags/${encodeURIComponent(dagId)}/report?${query}`, { signal });
  if (reply.ok) return reply.json();
  if (reply.status === 404) throw new Error((await reply.json()).detail);
  throw new Error(REFUSALS[reply.status] ?? `The API server answered ${reply.status}. Trying again.`);
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const { signal } = (request = new AbortController());
  try {
    report = await load(signal);
    byId("trouble").hidden = true;
    render(report);
  } catch (error) {
    if (signal.aborted) return;
    Object.assign(byId("trouble"), { hidden: false, textContent: `Not up to date: ${error.message}` });
    if (!report) byId("detail").textContent = "";
  }
  if (!document.hidden) timer = setTimeout(refresh, report?.watching ? WATCHING_MS : IDLE_MS);
}

function choose(change) {
  Object.assign(choice, { page: 0 }, change);
  refresh();
}

byId("tries").onchange = ({ target }) => choose({ try_number: target.value });
byId("period").onchange = ({ target }) => choose({ period: target.value });
byId("find").oninput = ({ target }) => choose({ find: target.value });
byId("previous").onclick = () => choose({ page: report.nodes.page - 1 });
byId("next").onclick = () => choose({ page: report.nodes.page + 1 });
document.onvisibilitychange = () => document.hidden || refresh();

if (parent !== window) {
  new MutationObserver(followTheme).observe(parent.document.documentElement, { attributeFilter: ["class"] });
}
followTheme();
followAddress();
setInterval(followAddress, 300);
