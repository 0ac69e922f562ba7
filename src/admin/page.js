"use strict";

const POLL_MS = 1000, PATIENCE_MS = 5000, RATE_MS = 10_000, CHART_MS = 120_000, SHORTEST_CHART_MS = 30_000;
const KEY_ITEM = "fusebox-admin-key";
/** Worst first. */
const TONES = { down: "bad", degraded: "warn", notice: "plain", healthy: "good" };
/** The rows that each list shows. Its button adds MORE_ROWS. */
const shown = { findings: 5, targets: 8, routes: 8, history: 3, tenants: 8, incidents: 5, changes: 6 }, MORE_ROWS = 50;

const $ = (id) => document.getElementById(id);
/** The latest status, and the counters of recent ones, oldest first. Rates are differences between those. */
let latest = null, readings = [];
let timer, newestPoll = 0;

// Drawing. A string only ever becomes a text node.

function element(tag, attributes, ...children) {
  const isSvg = tag === "svg" || tag === "path";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Replaces only what differs, so that focus, a selection or a click survives the next reading. */
function patch(parent, wanted) {
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const row = (...cells) => element("tr", {}, ...cells);
const cell = (kind, main, note = "", label = false) => element("td", { class: kind, "data-label": label }, main, element("small", {}, note));
const pill = (tone, text, title = false) => element("span", { class: `pill ${tone}`, title }, text);
const quote = (words) => (words ? element("q", {}, words) : "");

/** Draws only the head of a list, so that a thousand targets cost no more than ten. */
function drawList(id, items, draw) {
  const left = items.length - shown[id];
  patch($(id), items.slice(0, shown[id]).map(draw));
  $(`more-${id}`).hidden = left <= 0;
  patch($(`more-${id}`), [new Text(`Show more (${whole(Math.max(0, left))} left)`)]);
}

/** Stacked rates. Each layer is a tone and a function that reads a counter from a reading. */
function chart(layers, top = peak(layers)) {
  const end = readings.at(-1).at, span = Math.max(SHORTEST_CHART_MS, end - readings[0].at);
  const x = (reading) => (100 - (100 * (end - reading.at)) / span).toFixed(2);
  const paths = layers.map(([tone], index) => {
    const heights = stackedRates(layers.slice(0, index + 1));
    const steps = heights.map((height, step) => `V${(30 - (29 * height) / top).toFixed(2)}H${x(readings[step + 1])}`);
    return element("path", { class: tone, d: `M${x(readings[0])} 30${steps.join("")}V30Z` });
  });
  return element("svg", { viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": true }, ...paths.reverse());
}

function stackedRates(layers) {
  const counts = readings.map((reading) => sum(layers.map(([, count]) => count(reading))));
  return counts.slice(1).map((count, step) => Math.max(0, count - counts[step]) / Math.max(1, readings[step + 1].at - readings[step].at));
}

const peak = (layers) => Math.max(Number.MIN_VALUE, ...stackedRates(layers));

// Figures.

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const whole = (number) => number.toLocaleString("en-US");
const percent = (part, of) => (of ? `${+((100 * part) / of).toFixed(1)}%` : "–");
const perSecond = (rate) => (rate === null ? "–" : `${rate < 100 ? +rate.toFixed(1) : whole(Math.round(rate))}/s`);
const latency = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
const clock = (time) => time.slice(11, 19);

function dollars(amount) {
  if (amount === null) return "unknown";
  const digits = amount && Math.abs(amount) < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

function duration(ms) {
  const seconds = Math.ceil(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

const rateBase = () => readings.findLast((reading) => reading.at <= readings.at(-1).at - RATE_MS) ?? readings[0];
const growth = (count) => Math.max(0, count(readings.at(-1)) - count(rateBase()));

function rate(count) {
  const seconds = (readings.at(-1).at - rateBase().at) / 1000;
  return seconds > 0 ? growth(count) / seconds : null;
}

const ofTarget = (name, counter) => (reading) => reading.targets.get(name)[counter];
const lostOf = (counts) => counts.unanswered + counts.refused + counts.abandoned;
const rank = (item) => Object.keys(TONES).indexOf(item.health);
const isWanted = (...texts) => texts.some((text) => text.toLowerCase().includes($("filter").value.trim().toLowerCase()));
const age = (time) => duration(Math.max(0, Date.parse(latest.time) - Date.parse(time)));
const when = (time) => (time.slice(0, 10) === latest.time.slice(0, 10) ? clock(time) : `${time.slice(0, 10)} ${clock(time)}`);
const spend = (amount) => dollars(latest.costs.is_known ? amount : null);

// The sections.

function drawVerdict({ status, headline, findings, findings_left_out: leftOut, incident_history: history }) {
  const finding = ({ subject, text, target, words }) => {
    const name = target === null ? subject : element("a", { href: "#target-list", "data-find": target }, subject);
    return element("li", {}, element("b", {}, name), `: ${text}`, quote(words));
  };
  const rest = leftOut ? [{ subject: `${whole(leftOut)} more`, text: "See the lists below.", target: null }] : [];
  const past = history.every(({ ended }) => ended) && history[0];
  $("verdict").className = `banner ${TONES[status]}`;
  patch($("headline"), [new Text(headline)]);
  drawList("findings", [...findings, ...rest], finding);
  $("last-incident").hidden = !past;
  patch($("last-incident"), !past ? [] : [
    element("a", { href: "#incident-list" }, "The last incident"), new Text(` lasted ${duration(past.duration_ms)}, and ended ${age(past.ended)} ago.`),
  ]);
  document.title = `${headline} · Fusebox`;
}

function drawTiles(status) {
  const [requests, cost] = ["requests", "cost"].map((name) => (reading) => reading[name]);
  const top = peak([["plain", requests]]), recent = status.last_minute;
  const tile = (title, tone, value, note, drawing = "") =>
    element("div", { class: `tile ${tone}` }, element("small", {}, title), element("b", {}, value), element("small", {}, note), drawing);
  const share = (title, tone, count) => tile(
    `${title}, last minute`, count(recent) ? tone : "", percent(count(recent), recent.answered + lostOf(recent)),
    `${whole(count(status.since_start))} in all`, chart([[tone, (reading) => count(reading.counts)]], top),
  );
  const { savings_usd: saved, baseline_cost_usd: baseline, total_cost_usd: spent, is_known: isKnown } = status.costs;
  const unpriced = sum(Object.values(status.costs.by_model).map((target) => target.unpriced_calls));
  const spentNote = [isKnown && `${dollars(spent)} in all`, unpriced && `${whole(unpriced)} calls have no price`].filter(Boolean).join("; ");
  patch($("tiles"), [
    tile("Requests", "", perSecond(rate(requests)), `${whole(status.awaiting_output)} waiting, ${whole(status.waiting)} queued`, chart([["plain", requests]])),
    share("Failed over", "warn", (counts) => counts.failed_over),
    share("Unanswered", "bad", lostOf),
    tile("Spend", "", !isKnown ? "unknown" : rate(cost) === null ? "–" : `${dollars(rate(cost) * 3600)}/h`, spentNote, chart([["plain", cost]])),
    tile(saved < 0 ? "Paid above the baseline" : "Saved", "", spend(Math.abs(saved)), isKnown ? `${percent(Math.abs(saved), baseline)} of ${dollars(baseline)} at baseline prices` : ""),
  ]);
}

function stateCell({ health, state, next_probe_ms: wait, last_error: error, last_heard_ms_ago: heard, keys, models }) {
  const note = (text) => element("small", {}, text);
  const keyNotes = keys.filter((key) => key.state !== "ready" || key.problem).map((key) => note(`key ${key.position}: ${key.problem ?? key.state}`));
  const modelNotes = models.filter((model) => model.health !== "healthy").slice(0, 5).map((model) => note(`${model.name}: ${model.state}`));
  const heardNote = note(heard >= 60_000 ? `last heard ${duration(heard)} ago` : "");
  const errorNotes = !error ? [] : [
    note(`Last error, ${age(error.time)} ago: ${[error.reason, error.status && `HTTP ${error.status}`, error.code].filter(Boolean).join(", ")}`),
    quote(error.message), note(latest.can_force ? "" : "Its words need admin_key_env."), note(error.request_id ? `Provider's id: ${error.request_id}` : ""),
  ];
  return element("td", { class: "state" }, pill(TONES[health], state), note(wait === null ? "" : `next try in ${duration(wait)}`), heardNote, ...modelNotes, ...keyNotes, ...errorNotes);
}

function drawTargets(status) {
  const busy = ({ last_minute: { answered, failed } }) => answered + failed;
  const targets = status.targets.filter(({ name, provider, model }) => isWanted(name, provider, model));
  // Targets without calls come last. A finer order would move the buttons from under a finger.
  targets.sort((one, other) => rank(one) - rank(other) || !busy(one) - !busy(other));
  const layers = ({ name }) => [["good", ofTarget(name, "answers")], ["bad", ofTarget(name, "errors")]];
  const top = Math.max(...targets.slice(0, shown.targets).map((target) => peak(layers(target))));
  const targetRow = (target) => {
    const counter = (name) => ofTarget(target.name, name), { failed } = target.last_minute;
    const answers = growth(counter("answers")), spending = rate(counter("cost"));
    const button = ([text, action, forced]) => element("button", {
      "data-target": target.name, "data-action": action, "aria-pressed": String(target.forced === forced), disabled: !status.can_force && "",
    }, text);
    return row(
      cell("name", target.name, `${target.model} at ${target.provider}`),
      stateCell(target),
      cell("chart", chart(layers(target), top)),
      cell("number", perSecond(rate(counter("calls"))), `${whole(target.requests)} in all`, "Calls"),
      cell(`number ${failed ? "bad" : ""}`, percent(failed, busy(target)), `${whole(target.errors)} in all`, "Errors"),
      cell("number", answers ? latency(growth(counter("ms")) / answers) : "–", target.attempts.ok ? `mean ${latency(target.avg_latency_ms)}` : "", "Latency"),
      cell("number", whole(target.in_flight), target.max_concurrency ? `of ${whole(target.max_concurrency)}` : "", "In flight"),
      cell("number", spend(status.costs.by_model[target.name].total_cost_usd), spending ? `${dollars(spending * 3600)}/h` : "", "Spend"),
      element("td", { class: "buttons" }, ...[["Auto", "auto", null], ["Open", "open", "open"], ["Close", "close", "closed"]].map(button)),
    );
  };
  $("force-head").textContent = status.can_force ? "Force the breaker" : "Forcing needs admin_key_env";
  drawList("targets", targets, targetRow);
}

function drawRoutes(status) {
  const targets = new Map(status.targets.map((target) => [target.name, target]));
  const uses = status.routes.filter((route) => isWanted(route.name, ...route.targets)).flatMap((route) => route.apis.map((api) => ({ ...api, route })));
  uses.sort((one, other) => rank(one) - rank(other) || !one.api - !other.api);
  const routeRow = ({ route, api, health, answered_by: answeredBy, last_minute: counts, awaiting_output: waiting }) => {
    const stop = (name) => pill(TONES[targets.get(name).health], name, targets.get(name).state);
    const stops = [...route.targets].sort((one, other) => (route.targets.length > shown.targets ? rank(targets.get(one)) - rank(targets.get(other)) : 0));
    const more = stops.length > shown.targets ? `and ${whole(stops.length - shown.targets)} more` : "";
    const answerers = Object.entries(answeredBy).sort(([, one], [, other]) => other - one).map(([name, count]) => `${name} (${whole(count)})`);
    const figure = (label, tone, count) => cell(`number ${count ? tone : ""}`, whole(count), "", label);
    return row(
      cell("name", health === "healthy" ? route.name : pill(TONES[health], route.name, health), api ?? "no request yet"),
      element("td", { class: "text" }, ...stops.slice(0, shown.targets).map(stop), more),
      cell("text", answerers.join(", ") || "–", "", "Answered by"),
      figure("Failed over", "warn", counts.failed_over), figure("No answer", "bad", counts.unanswered), figure("Refused", "bad", counts.refused),
      figure("Abandoned", "bad", counts.abandoned), figure("Waiting", "", waiting),
    );
  };
  drawList("routes", uses, routeRow);
}

function drawTenants(status) {
  const used = ({ budget }) => (budget?.spent_usd >= budget?.usd * 0.8 ? budget.spent_usd / budget.usd : 0);
  const tenants = Object.entries(status.costs.by_tenant).sort(([, one], [, other]) => used(other) - used(one) || other.total_cost_usd - one.total_cost_usd);
  const budgetCell = ({ usd, per, spent_usd: spent }) => element("td", { class: "text" },
    element("meter", { max: usd, value: spent, low: usd * 0.8, high: usd * 0.99, optimum: 0 }),
    `${dollars(Math.max(0, usd - spent))} left of ${dollars(usd)} a ${per}`);
  $("tenancy").hidden = !tenants.length;
  drawList("tenants", tenants, ([name, { budget, total_cost_usd: total }]) =>
    row(cell("name", name), budget ? budgetCell(budget) : cell("text", "–"), cell("number", spend(total), "", "Spend")));
}

function drawEvents({ incident_history: history, incidents: alerts, changes }) {
  const incident = ({ started, ended, duration_ms: length, causes, causes_left_out: leftOut, effect }) => {
    const cause = (it) => element("p", {}, element("b", {}, it.subject), `: ${it.text}${it.ended && it.ended !== ended ? ` Over at ${when(it.ended)}.` : ""}`, quote(it.words));
    return element("article", {},
      pill(ended ? "good" : "bad", ended ? "over" : "ongoing"), element("b", {}, `${when(started)} to ${ended ? when(ended) : "now"}`), `, ${duration(length)}`,
      ...causes.map(cause), element("p", {}, leftOut ? `And ${whole(leftOut)} more. ` : "", effect));
  };
  $("no-history").hidden = history.length > 0;
  drawList("history", [...history].sort((one, other) => !other.ended - !one.ended), incident);
  const urgency = ({ severity }) => ["critical", "error", "warning"].indexOf(severity);
  $("alerts").hidden = !alerts.length;
  drawList("incidents", [...alerts].sort((one, other) => urgency(one) - urgency(other)), ({ age_ms: ms, severity, summary }) =>
    row(cell("time", pill(severity === "warning" ? "warn" : "bad", severity)), cell("time", `for ${duration(ms)}`), cell("text", summary)));
  $("no-changes").hidden = changes.length > 0;
  drawList("changes", changes, ({ time, target, change }) => row(cell("time", when(time)), cell("name", target), cell("text", change)));
}

function draw() {
  const { fleet, version, uptime_seconds: uptime, time } = latest;
  const place = !fleet ? "" : fleet.state === "connected" ? ` · one of ${fleet.instances} instances; spend and savings cover all` : ` · fleet ${fleet.state}`;
  $("about").textContent = `${version} · up ${duration(uptime * 1000)}${place} · as of ${clock(time)} UTC`;
  for (const section of [drawVerdict, drawTiles, drawTargets, drawRoutes, drawTenants, drawEvents]) section(latest);
}

// Talking to the gateway.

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
  [latest, readings] = [null, []];
  newestPoll++;
  for (const id of [...Object.keys(shown), "about", "headline", "last-incident", "tiles"]) $(id).replaceChildren();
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

$("targets").addEventListener("click", async ({ target: { dataset: { target: name, action } } }) => {
  if (!action || (action !== "auto" && !confirm(warning(name, action)))) return;
  await call("POST", `targets/${encodeURIComponent(name)}/${action}`).catch((error) => alert(`${name} may not have changed: ${error.message}`));
  poll();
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

$("filter").addEventListener("input", () => draw());

document.querySelector("main").addEventListener("click", ({ target: { dataset: { list, find } } }) => {
  if (list) shown[list] += MORE_ROWS;
  if (find) $("filter").value = find;
  if (list || find) draw();
});

poll();
