// The sections that show the present.

const RATE_MS = 10_000, SHORTEST_CHART_MS = 30_000, HOLD_MS = 10_000;
/** The targets' names as last drawn, and when one of their buttons was last pressed. */
let targetOrder = [], pressedAt = -Infinity;
let chosenProvider = null;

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

const rateBase = () => readings.findLast((reading) => reading.at <= readings.at(-1).at - RATE_MS) ?? readings[0];
const growth = (count) => Math.max(0, count(readings.at(-1)) - count(rateBase()));

function rate(count) {
  const seconds = (readings.at(-1).at - rateBase().at) / 1000;
  return seconds > 0 ? growth(count) / seconds : null;
}

const ofTarget = (name, counter) => (reading) => reading.targets.get(name)[counter];
const lostOf = (counts) => counts.unanswered + counts.refused + counts.abandoned;
const rank = (item) => Object.keys(TONES).indexOf(item.health);

function sayIfEmpty(id, items, noun) {
  $(`no-${id}`).hidden = items.length > 0;
  setText(`no-${id}`, `No ${noun} matches “${$("filter").value.trim()}”.`);
}

const isWanted = (...texts) => texts.some((text) => text.toLowerCase().includes($("filter").value.trim().toLowerCase()));

function drawVerdict({ status, headline, findings, findings_left_out: leftOut, incident_history: history }) {
  const finding = ({ subject, text, target, words }) => {
    const name = target === null ? subject : element("a", { href: "#target-list", "data-find": target }, subject);
    return element("li", {}, element("b", {}, name), `: ${text}`, quote(words));
  };
  const rest = leftOut ? [{ subject: `${whole(leftOut)} more`, text: "See the lists below.", target: null }] : [];
  const past = history.every(({ ended }) => ended) && [...history].sort((one, other) => other.ended.localeCompare(one.ended))[0];
  $("verdict").className = `banner ${TONES[status]}`;
  setText("headline", headline);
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
    tile(saved < 0 ? "Paid above the baseline" : "Savings", "", spend(Math.abs(saved)), isKnown ? `${percent(Math.abs(saved), baseline)} of ${dollars(baseline)} at baseline prices` : ""),
  ]);
}

function stateCell({ health, state, since, next_probe_ms: wait, last_error: error, last_heard_ms_ago: heard, keys, models }) {
  const keyNotes = keys.filter((key) => key.state !== "ready" || key.problem).map((key) => note(`key ${key.position}: ${key.problem ?? key.state}`));
  const modelNotes = models.filter((model) => model.health !== "healthy").slice(0, 5).map((model) => note(`${model.name}: ${model.state}`));
  const sinceNote = note(since ? `since ${when(since)}, for ${age(since)}` : "");
  const heardNote = note(heard >= 60_000 ? `last heard ${duration(heard)} ago` : "");
  const errorNotes = !error ? [] : [
    note(`Last error, ${age(error.time)} ago: ${[error.reason, error.status && `HTTP ${error.status}`, error.code].filter(Boolean).join(", ")}`),
    quote(error.message), note(latest.can_force ? "" : "Its words need admin_key_env."), note(error.request_id ? `Provider's id: ${error.request_id}` : ""),
  ];
  return element("td", { class: "state" }, pill(TONES[health], state), sinceNote, note(wait === null ? "" : `next try in ${duration(wait)}`), heardNote, ...modelNotes, ...keyNotes, ...errorNotes);
}

/** One button for each provider, in the tone of its worst target. */
function drawProviders(targets) {
  const groups = new Map();
  for (const target of targets) groups.set(target.provider, [...(groups.get(target.provider) ?? []), target]);
  const isTroubled = ({ health }) => health === "down" || health === "degraded";
  const worst = ([, own]) => Math.min(...own.map(rank), rank({ health: "notice" }));
  const button = ([name, own]) => {
    const troubled = own.filter(isTroubled).length;
    const tone = !troubled ? "good" : own.every(({ health }) => health === "down") ? "bad" : "warn";
    const text = troubled ? `${name}: ${troubled} of ${own.length} in trouble` : `${name}: ${counted(own.length, "target")}`;
    return element("button", { class: `pill ${tone}`, "data-provider": name, "aria-pressed": String(name === chosenProvider) }, text);
  };
  $("provider-list").hidden = groups.size < 2 || targets.length === groups.size;
  drawList("providers", [...groups].sort((one, other) => worst(one) - worst(other)), button);
}

/** Trouble first and idle targets last, each by provider. No row moves under a pointer, or just after a press. */
function sortTargets(targets, busy) {
  targets.sort((one, other) => rank(one) - rank(other) || !busy(one) - !busy(other) || one.provider.localeCompare(other.provider));
  if ((matchMedia("(hover: hover)").matches && $("targets").matches(":hover")) || performance.now() < pressedAt + HOLD_MS) {
    const places = new Map(targetOrder.map((name, place) => [name, place])), placeOf = ({ name }) => places.get(name) ?? places.size;
    targets.sort((one, other) => placeOf(one) - placeOf(other));
  }
  targetOrder = targets.map(({ name }) => name);
  return targets;
}

function drawTargets(status) {
  const busy = ({ last_minute: { answered, failed } }) => answered + failed;
  const isShown = ({ name, provider, model }) => isWanted(name, provider, model) && (chosenProvider ?? provider) === provider;
  const targets = sortTargets([...status.targets], busy).filter(isShown);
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
  drawProviders(status.targets);
  drawList("targets", targets, targetRow);
  sayIfEmpty("targets", targets, chosenProvider ? `target of ${chosenProvider}` : "target");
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
  sayIfEmpty("routes", uses, "route");
}

function drawEvents({ incidents: alerts, changes }) {
  const urgency = ({ severity }) => ["critical", "error", "warning"].indexOf(severity);
  $("alerts").hidden = !alerts.length;
  drawList("incidents", [...alerts].sort((one, other) => urgency(one) - urgency(other)), ({ age_ms: ms, severity, summary }) =>
    row(cell("time", pill(severity === "warning" ? "warn" : "bad", severity)), cell("time", `for ${duration(ms)}`), cell("text", summary)));
  $("no-changes").hidden = changes.length > 0;
  drawList("changes", changes, ({ time, target, change }) => row(cell("time", when(time)), cell("name", target), cell("text", change)));
}
