"use strict";

const POLL_MS = 1000, PATIENCE_MS = 5000, RATE_MS = 10_000, CHART_MS = 120_000, SHORTEST_CHART_MS = 30_000;
const KEY_ITEM = "fusebox-admin-key";
const REST_CAUSES = { auth: "its key was refused", quota: "its account is empty", unknown_model: "its model is unknown", rate_limit: "rate-limited" };

const $ = (id) => document.getElementById(id);
/** Recent readings of the status, oldest first. Rates are differences between them. */
let readings = [];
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
const cell = (kind, main, note = "") => element("td", { class: kind }, main, element("small", {}, note));
const pill = (tone, text, title = false) => element("span", { class: `pill ${tone}`, title }, text);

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

const named = (list, name) => list.find((each) => each.name === name);
const ofTarget = (name, count) => (reading) => count(named(reading.targets, name)) ?? 0;
const outcomes = (route, names) => sum(names.map((name) => route.requests[name] ?? 0));
const allOf = (route) => sum(Object.values(route.requests));
const rescuedOf = (route) => outcomes(route, ["failed_over", "resumed"]);
const unansweredOf = (route) => outcomes(route, ["failed", "fallback"]);

// The sections.

function stateOf(target) {
  const wait = duration(target.next_probe_ms);
  if (target.forced === "open") return { tone: "bad", label: "forced open", note: "gets no calls" };
  if (target.forced === "closed") return { tone: "warn", label: "forced closed", note: "cannot trip" };
  if (target.circuit_state === "open") return { tone: "bad", label: "open", note: `next probe in ${wait}` };
  if (target.resting) return { tone: "warn", label: "resting", note: `${REST_CAUSES[target.resting] ?? target.resting}; next try in ${wait}` };
  const keys = target.keys.filter((key) => key.state !== "ready" || key.problem);
  const keyNotes = keys.map((key) => `key ${key.position}: ${key.problem ?? REST_CAUSES[key.state] ?? key.state}`).join("; ");
  if (keys.length && !target.usable) return { tone: "bad", label: "no key", note: keyNotes };
  if (target.limit_reached) return { tone: "warn", label: "at its limit", note: `${target.limit_reached} is used up` };
  if (target.circuit_state === "half_open") return { tone: "warn", label: "half-open", note: "the next calls are probes" };
  return { tone: keys.length ? "warn" : "good", label: "closed", note: keyNotes };
}

function drawVerdict(status) {
  const usable = (route) => route.targets.filter((name) => named(status.targets, name).usable);
  const dead = status.routes.filter((route) => !usable(route).length);
  const troubled = status.targets.filter((target) => stateOf(target).tone !== "good");
  const finding = (name, text) => element("li", {}, element("b", {}, name), text);
  const ofTroubled = (target) => {
    const { label, note } = stateOf(target);
    const since = target.tripped_for_ms === null ? "" : `, tripped ${duration(target.tripped_for_ms)} ago`;
    const others = new Set(status.routes.filter((route) => route.targets.includes(target.name)).flatMap(usable));
    const busy = [...others].filter((name) => growth(ofTarget(name, (other) => other.attempts.ok)));
    const where = busy.length ? `Its routes are being answered by ${busy.join(", ")}` : `Its routes can still use ${[...others].join(", ")}`;
    return finding(target.name, ` is ${label}${since}: ${note}.${target.usable || !others.size ? "" : ` ${where}.`}`);
  };
  const isFailing = growth((reading) => reading.total_errors) > 0;
  const isCutOff = status.fleet?.state === "disconnected";
  const ofFleet = isCutOff ? [finding("Redis", ` is out of reach: ${status.fleet_error ?? "no answer yet"}. This instance serves on its own breakers, limits and spend.`)] : [];
  const [tone, headline] =
    status.status === "down" ? ["bad", "Down: no route has a usable target"]
    : dead.length ? ["bad", `Degraded: no usable target on ${dead.length} of ${status.routes.length} routes`]
    : isFailing ? ["bad", "Some requests are going unanswered"]
    : isCutOff ? ["warn", "Degraded: this instance is cut off from the fleet"]
    : status.status === "degraded" ? ["warn", "Degraded: every route still has a usable target"]
    : troubled.length ? ["warn", "Serving, but not every target is in normal service"]
    : ["good", "Healthy: every breaker is closed"];
  $("verdict").className = `banner ${tone}`;
  patch($("headline"), [new Text(headline)]);
  patch($("findings"), [...dead.map((route) => finding(`Route ${route.name}`, " has no usable target.")), ...troubled.map(ofTroubled), ...ofFleet]);
  document.title = `${headline} · Fusebox`;
}

function drawTiles(status) {
  const requests = (reading) => reading.total_requests, unanswered = (reading) => reading.total_errors;
  const rescued = (reading) => sum(reading.routes.map(rescuedOf)), cost = (reading) => reading.costs.total_cost_usd;
  const top = peak([["plain", requests]]);
  const tile = (title, tone, value, note, drawing = "") =>
    element("div", { class: `tile ${tone}` }, element("small", {}, title), element("b", {}, value), element("small", {}, note), drawing);
  const share = (title, tone, count) =>
    tile(title, growth(count) ? tone : "", percent(growth(count), growth(requests)), `${whole(count(status))} in all`, chart([[tone, count]], top));
  const { savings_usd: saved, baseline_cost_usd: baseline } = status.costs;
  patch($("tiles"), [
    tile("Requests", "", perSecond(rate(requests)), `${whole(status.total_requests)} in all, ${whole(status.waiting)} queued`, chart([["plain", requests]])),
    share("Failed over", "warn", rescued),
    share("Unanswered", "bad", unanswered),
    tile("Spend", "", rate(cost) === null ? "–" : `${dollars(rate(cost) * 3600)}/h`, `${dollars(cost(status))} in all`, chart([["plain", cost]])),
    tile(saved < 0 ? "Paid above the baseline" : "Saved", "", dollars(Math.abs(saved)), `${percent(Math.abs(saved), baseline)} of ${dollars(baseline)} at baseline prices`),
  ]);
}

function drawTargets(status) {
  const layers = ({ name }) => [["good", ofTarget(name, (target) => target.attempts.ok)], ["bad", ofTarget(name, (target) => target.errors)]];
  const top = Math.max(...status.targets.map((target) => peak(layers(target))));
  const targetRow = (target) => {
    const counter = (count) => ofTarget(target.name, count), grown = (count) => growth(counter(count));
    const { tone, label, note } = stateOf(target);
    const [answers, errors] = [grown((each) => each.attempts.ok), grown((each) => each.errors)];
    const spent = (reading) => reading.costs.by_model[target.name]?.total_cost_usd, spending = rate((reading) => spent(reading) ?? 0);
    const button = ([text, action, forced]) => element("button", {
      "data-target": target.name, "data-action": action, "aria-pressed": String(target.forced === forced), disabled: !status.can_force && "",
    }, text);
    return row(
      cell("name", target.name, `${target.model} at ${target.provider}`),
      cell("state", pill(tone, label), note),
      cell("", chart(layers(target), top)),
      cell("number", perSecond(rate(counter((each) => each.requests))), `${whole(target.requests)} in all`),
      cell(`number ${errors ? "bad" : ""}`, percent(errors, grown((each) => each.requests)), `${whole(target.errors)} in all`),
      cell("number", answers ? latency(grown((each) => each.answer_ms) / answers) : "–", target.attempts.ok ? `mean ${latency(target.avg_latency_ms)}` : ""),
      cell("number", whole(target.in_flight), target.max_concurrency ? `of ${whole(target.max_concurrency)}` : ""),
      cell("number", dollars(spent(status)), spending ? `${dollars(spending * 3600)}/h` : ""),
      element("td", { class: "buttons" }, ...[["Auto", "auto", null], ["Open", "open", "open"], ["Close", "close", "closed"]].map(button)),
    );
  };
  $("force-head").textContent = status.can_force ? "Force the breaker" : "Forcing needs admin_key_env";
  patch($("targets"), status.targets.map(targetRow));
}

function drawRoutes(status) {
  const routeRow = (route) => {
    const counter = (count) => (reading) => count(named(reading.routes, route.name));
    const share = (tone, count) =>
      cell(`number ${growth(counter(count)) ? tone : ""}`, percent(growth(counter(count)), growth(counter(allOf))), `${whole(count(route))} in all`);
    const stop = (name) => {
      const { tone, label } = stateOf(named(status.targets, name));
      return pill(tone, name, label);
    };
    const requests = cell("number", perSecond(rate(counter(allOf))), `${whole(allOf(route))} in all`);
    return row(cell("name", route.name), element("td", {}, ...route.targets.map(stop)), requests, share("warn", rescuedOf), share("bad", unansweredOf));
  };
  patch($("routes"), status.routes.map(routeRow));
}

function drawTenants(status) {
  const tenants = Object.entries(status.costs.by_tenant).sort(([, one], [, other]) => other.total_cost_usd - one.total_cost_usd);
  const budgetCell = ({ usd, per, spent_usd: spent }) => element("td", {},
    element("meter", { max: usd, value: spent, low: usd * 0.8, high: usd * 0.99, optimum: 0 }),
    `${dollars(spent)} of ${dollars(usd)} a ${per}`);
  $("tenancy").hidden = !tenants.length;
  patch($("tenants"), tenants.map(([name, { budget, total_cost_usd: total }]) =>
    row(cell("name", name), budget ? budgetCell(budget) : cell("", "–"), cell("number", dollars(total)))));
}

function drawEvents(status) {
  const when = (time) => cell("time", time.slice(0, 10) === status.time.slice(0, 10) ? clock(time) : `${time.slice(0, 10)} ${clock(time)}`);
  const { incidents } = status;
  $("alerts").hidden = !incidents.length;
  patch($("incidents"), incidents.map(({ since, severity, summary }) =>
    row(when(since), cell("time", pill(severity === "warning" ? "warn" : "bad", severity)), cell("", summary))));
  $("no-changes").hidden = status.changes.length > 0;
  patch($("changes"), status.changes.map(({ time, target, change }) => row(when(time), cell("name", target), cell("", change))));
}

// Talking to the gateway.

/** Counters can be compared only within one process and one set of names. */
const lineage = (status) => JSON.stringify([status.started, status.fleet?.state, ...[status.targets, status.routes].map((list) => list.map(({ name }) => name))]);

function show(status) {
  status.at = performance.now();
  const current = lineage(status);
  readings = [...readings.filter((reading) => reading.at >= status.at - CHART_MS && lineage(reading) === current), status];
  const { fleet } = status;
  const place = !fleet ? "" : fleet.state === "connected" ? ` · one of ${fleet.instances} instances; spend and savings cover all` : ` · fleet ${fleet.state}`;
  $("about").textContent = `${status.version} · up ${duration(status.uptime_seconds * 1000)}${place} · as of ${clock(status.time)} UTC`;
  for (const draw of [drawVerdict, drawTiles, drawTargets, drawRoutes, drawTenants, drawEvents]) draw(status);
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
  main.hidden = login || !readings.length;
  main.classList.toggle("stale", Boolean(problem));
}

function askForKey(note) {
  sessionStorage.removeItem(KEY_ITEM);
  readings = [];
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
  timer = setTimeout(poll, POLL_MS);
  if (status) {
    show(status);
    return setView({});
  }
  const age = readings.length ? ` What is shown is from ${clock(readings.at(-1).time)} UTC.` : "";
  document.title = "No status · Fusebox";
  setView({ problem: (error.status ? error.message : "The gateway does not answer.") + age });
}

function warning(name, action) {
  if (action === "close") return `Force ${name} closed? It gets calls however often they fail, until you choose Auto.`;
  const { routes, targets } = readings.at(-1);
  const isLast = (route) => route.targets.includes(name) && route.targets.every((other) => other === name || !named(targets, other).usable);
  const stranded = routes.filter(isLast).map((route) => route.name).join(", ");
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

$("forget").addEventListener("click", () => {
  sessionStorage.removeItem(KEY_ITEM);
  poll();
});

poll();
