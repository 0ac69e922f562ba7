// Talking to the gateway.

const POLL_MS = 1000, PATIENCE_MS = 5000, CHART_MS = 120_000, DOUBLE_CLICK_MS = 500;
const KEY_ITEM = "fusebox-admin-key";
let timer, newestPoll = 0;
/** For each of the slower reports: the path that was last asked, and when it is due again. */
const asked = new Map();

function draw() {
  const { fleet, version, uptime_seconds: uptime, time } = latest;
  const place = !fleet ? "" : fleet.state === "connected" ? ` · one of ${fleet.instances} instances; spend, the last day and incidents cover all` : ` · fleet ${fleet.state}`;
  $("about").textContent = `${version} · up ${duration(uptime * 1000)}${place} · as of ${clock(time)} UTC`;
  for (const section of [drawVerdict, drawTiles, drawTargets, drawRoutes, drawLastDay, drawIncidents, drawSpend, drawBudgets, drawEvents]) section(latest);
}

/** The longer that a report takes, the less often it is read. */
async function refresh(name, path, take) {
  if (asked.get(name)?.path === path && performance.now() < asked.get(name).due) return;
  const began = performance.now(), turn = { path, due: Infinity };
  asked.set(name, turn);
  const report = await call("GET", path).catch((error) => ({ error: error.status ? error.message : "The gateway does not answer." }));
  turn.due = performance.now() + Math.min(CHART_MS, 100 * (performance.now() - began));
  if (asked.get(name) !== turn) return;
  take(report);
  drawLastDay(latest);
  drawSpend();
}

function refreshPast() {
  refresh("minutes", "history", (report) => (minutes = report.minutes ?? minutes));
  refresh("spend", `../v1/costs?${spendQuery(latest)}`, (report) => (spending = report));
}

/** Counters can be compared only within one process and one set of names. */
const lineage = (status) => JSON.stringify([status.started, status.fleet?.state, status.targets.map(({ name }) => name)]);

function show(status) {
  const counters = ({ name, attempts, errors, requests, answer_ms: ms }) =>
    [name, { answers: attempts.ok ?? 0, errors, calls: requests, ms, cost: status.costs.by_model[name].total_cost_usd ?? 0 }];
  const at = performance.now(), isComparable = latest && lineage(latest) === lineage(status);
  readings = [...readings.filter((reading) => isComparable && reading.at >= at - CHART_MS), {
    at, requests: status.total_requests, counts: status.since_start, cost: status.costs.total_cost_usd, targets: new Map(status.targets.map(counters)),
  }];
  latest = status;
  draw();
  refreshPast();
}

async function call(method, path) {
  const key = sessionStorage.getItem(KEY_ITEM);
  const headers = key ? { "x-fusebox-admin-key": key } : {};
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `HTTP ${response.status}`), { status: response.status });
}

function setView({ login = false, problem = "" }) {
  const main = document.querySelector("main");
  $("login").hidden = !login;
  $("forget").hidden = login || !sessionStorage.getItem(KEY_ITEM);
  $("problem").hidden = !problem;
  $("problem").textContent = problem;
  main.hidden = login || !latest;
  main.classList.toggle("stale", Boolean(problem));
}

function askForKey(note) {
  sessionStorage.removeItem(KEY_ITEM);
  clearTimeout(timer);
  [latest, readings, minutes, spending] = [null, [], [], null];
  asked.clear();
  newestPoll++;
  for (const id of [...Object.keys(shown), "about", "headline", "last-incident", "tiles", "charts", "spend-note"]) $(id).replaceChildren();
  setView({ login: true });
  document.title = "Fusebox";
  $("login-note").textContent = note;
  $("key").focus();
}

async function poll() {
  clearTimeout(timer);
  const turn = ++newestPoll;
  const [status, error] = await call("GET", "status").then((status) => [status], (error) => [null, error]);
  if (turn !== newestPoll) return;
  if (error?.status === 401) return askForKey(sessionStorage.getItem(KEY_ITEM) ? "The gateway refused that key." : "");
  // A large report keeps a worker from its requests for longer, so it is read less often.
  timer = setTimeout(poll, Math.max(POLL_MS, 5 * (status?.targets.length ?? 0)));
  if (status) {
    show(status);
    return setView({});
  }
  const shownAt = latest ? ` What is shown is from ${clock(latest.time)} UTC.` : "";
  document.title = "No status · Fusebox";
  setView({ problem: (error.status ? error.message : "The gateway does not answer.") + shownAt });
}

function warning(name, action) {
  if (action === "close") return `Force ${name} closed? It gets calls however often they fail, until you choose Auto.`;
  const isLast = (route) => route.apis.some(({ usable }) => usable.length === 1 && usable[0] === name);
  const stranded = latest.routes.filter(isLast).map((route) => route.name).join(", ");
  return `Force ${name} open? It gets no calls until you choose Auto.${stranded && `\n\nThese routes will have no usable target: ${stranded}`}`;
}

$("targets").addEventListener("click", async ({ detail: clicks, target: { dataset: { target: name, action } } }) => {
  if (!action || clicks > 1 || (action !== "auto" && !confirm(warning(name, action)))) return;
  pressedAt = performance.now();
  await call("POST", `targets/${encodeURIComponent(name)}/${action}`).catch((error) => alert(`${name} may not have changed: ${error.message}`));
  // The page changes its height with the news, so that waits until a second click can no longer come.
  clearTimeout(timer);
  newestPoll++;
  timer = setTimeout(poll, DOUBLE_CLICK_MS);
});

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const key = $("key").value.trim();
  $("key").value = "";
  if (/[^ -~]/.test(key)) return askForKey("A key has only ASCII characters.");
  sessionStorage.setItem(KEY_ITEM, key);
  poll();
});

$("forget").addEventListener("click", () => askForKey(""));

for (const id of ["filter", "span"]) $(id).addEventListener("input", () => draw());

for (const id of ["by", "period"]) {
  $(id).addEventListener("input", () => {
    spending = null;
    drawSpend();
    refreshPast();
  });
}

document.querySelector("main").addEventListener("click", ({ target: { dataset: { list, find, provider, copy, incident } } }) => {
  if (list) shown[list] += MORE_ROWS;
  if (find) [$("filter").value, chosenProvider] = [find, null];
  if (provider) chosenProvider = provider === chosenProvider ? null : provider;
  if (copy) copyIncident(copy);
  if (incident) showIncident(incident);
  if (list || find || provider || copy) draw();
});

// It stays empty until the first status shows whether there are teams or tenants.
$("by").value = "";
poll();
