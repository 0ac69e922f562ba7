// Incidents, on the page and as Markdown.

const MOST_TOUCHED = 8;
/** The start of the incident that was last copied. */
let copied = null;

function touchedText(touched, most) {
  const part = ({ name, saved, lost }) => {
    const counts = [saved && `${whole(saved)} saved`, lost && `${whole(lost)} lost`].filter(Boolean).join(", ");
    return counts ? `${name} (${counts})` : name;
  };
  const worstFirst = [...touched].sort((one, other) => other.lost - one.lost || other.saved - one.saved);
  return worstFirst.slice(0, most).map(part).join(", ") + (touched.length > most ? ` and ${touched.length - most} more` : "");
}

function extraCostText({ extra_cost_usd: extra, unpriced_requests: unpriced }) {
  if (extra === null) return "unknown, for want of a price";
  const amount = extra ? `${dollars(Math.abs(extra))} ${extra < 0 ? "less" : "more"} than usual` : "the same as usual";
  return unpriced ? `${amount}, without ${counted(unpriced, "unpriced request")}` : amount;
}

/** Pairs of a label and a text. Each list of names has at most `most`. */
function factsOf(incident, most) {
  const { saved, lost, routes, tenants } = incident;
  return [
    ["Requests", `${whole(saved)} saved, ${whole(lost)} lost`],
    ["Routes", touchedText(routes, most)],
    ["Tenants", touchedText(tenants, most)],
    ["Fallback cost", saved && extraCostText(incident)],
  ].filter(([, text]) => text);
}

/** A cause that is over keeps the words of that moment. */
const atItsWorst = ({ ended }) => (ended ? ", at its worst" : "");

/** A cause has times of its own only beside others. */
function causeTimes(cause, { causes }, write) {
  return causes.length < 2 ? "" : cause.ended ? ` From ${write(cause.started)} to ${write(cause.ended)}.` : ` Since ${write(cause.started)}.`;
}

function drawIncidents({ incident_history: history, is_history_loaded: isLoaded }) {
  const article = (incident) => {
    const { started, ended, duration_ms: length, causes, causes_left_out: leftOut, effect } = incident;
    const cause = (it) => element("p", {}, element("b", {}, it.subject), `${atItsWorst(it)}: ${it.text}${causeTimes(it, incident, when)}`, quote(it.words));
    const fact = ([label, text]) => [element("dt", {}, label), element("dd", {}, text)];
    return element("article", { "data-started": started },
      element("div", { class: "title" },
        element("span", {}, pill(ended ? "good" : "bad", ended ? "over" : "ongoing"), element("b", {}, `${when(started)} to ${ended ? when(ended) : "now"}`), `, ${duration(length)}`),
        element("button", { "data-copy": started }, copied === started ? "Copied" : "Copy as Markdown")),
      ...causes.map(cause), element("p", {}, leftOut ? `And ${whole(leftOut)} more. ` : "", effect),
      element("dl", {}, ...factsOf(incident, MOST_TOUCHED).flatMap(fact)));
  };
  $("no-history").hidden = history.length > 0 || !isLoaded;
  $("loading").hidden = isLoaded;
  drawList("history", [...history].sort((one, other) => !other.ended - !one.ended), article);
}

/** Names and a provider's words must not become links, markup or mentions. */
const plainMarkdown = (text) => text.replace(/[\\`*_[\]<>|~&$@#]|(?<=\w):(?=\/\/)|(?<=www)\./gi, "\\$&");

function markdownOf(incident) {
  const { started, ended, duration_ms: length, causes, causes_left_out: leftOut, effect } = incident;
  const utc = (time) => `${time.slice(0, 10)} ${clock(time)} UTC`;
  const fact = ([label, text]) => `- **${label}:** ${plainMarkdown(text)}`;
  const cause = (it) => fact([plainMarkdown(it.subject) + atItsWorst(it), `${it.text}${causeTimes(it, incident, utc)}${it.words ? ` It said: “${it.words}”` : ""}`]);
  return [
    `## Incident of ${utc(started)}`, "",
    ended ? `It lasted ${duration(length)}, until ${utc(ended)}.` : `It has lasted ${duration(length)}, and is not over.`, "",
    "### What failed", "", ...causes.map(cause), ...(leftOut ? [`- And ${whole(leftOut)} more.`] : []), "",
    "### What it did", "", plainMarkdown(effect), "", ...factsOf(incident, Infinity).map(fact), "",
  ].join("\n");
}

/** The clipboard's own interface needs HTTPS or localhost, and this way works on any address. */
function copyIncident(started) {
  const markdown = markdownOf(latest.incident_history.find((incident) => incident.started === started));
  document.addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", markdown);
    event.preventDefault();
    copied = started;
    setTimeout(() => (copied = null), 2000);
  }, { once: true });
  document.execCommand("copy");
}

function showIncident(started) {
  shown.history = Math.max(shown.history, latest.incident_history.length);
  drawIncidents(latest);
  [...$("history").children].find((article) => article.dataset.started === started)?.scrollIntoView({ block: "center" });
}
