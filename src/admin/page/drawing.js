// What every section draws with. A string only ever becomes a text node.

/** Worst first. */
const TONES = { down: "bad", degraded: "warn", notice: "plain", healthy: "good" };
/** The rows that each list shows. Its button adds MORE_ROWS. */
const shown = { findings: 5, providers: 8, targets: 8, routes: 8, history: 3, spend: 8, teams: 8, tenants: 8, incidents: 5, changes: 6 }, MORE_ROWS = 50;

const $ = (id) => document.getElementById(id);
/** The latest status, and the counters of recent ones, oldest first. Rates are differences between those. */
let latest = null, readings = [];

function element(tag, attributes, ...children) {
  const isSvg = ["svg", "path", "rect"].includes(tag);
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
const note = (text) => element("small", {}, text);
const setText = (id, text) => patch($(id), [new Text(text)]);
const quote = (words) => (words ? element("q", {}, words) : "");

/** Draws only the head of a list, so that a thousand targets cost no more than ten. */
function drawList(id, items, draw) {
  const left = items.length - shown[id];
  patch($(id), items.slice(0, shown[id]).map(draw));
  $(`more-${id}`).hidden = left <= 0;
  setText(`more-${id}`, `Show more (${whole(Math.max(0, left))} left)`);
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const whole = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (part, of) => (of ? `${+((100 * part) / of).toFixed(1)}%` : "–");
const perSecond = (rate) => (rate === null ? "–" : `${rate < 100 ? +rate.toFixed(1) : whole(Math.round(rate))}/s`);
const latency = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
const clock = (time) => time.slice(11, 19);

function dollars(amount) {
  if (amount === null) return "unknown";
  const digits = amount && Math.abs(amount) < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

/** In the largest unit and the next, to the nearest of those. */
function duration(ms) {
  const UNITS = [["d", 86_400], ["h", 3600], ["min", 60], ["s", 1]], seconds = Math.ceil(ms / 1000);
  const largest = UNITS.findIndex(([, size]) => seconds >= size);
  if (seconds < 60) return `${seconds} s`;
  const [[name, size], [smallName, smallSize]] = UNITS.slice(largest), rounded = Math.round(seconds / smallSize) * smallSize;
  return `${Math.floor(rounded / size)} ${name}${rounded % size ? ` ${(rounded % size) / smallSize} ${smallName}` : ""}`;
}

const age = (time) => duration(Math.max(0, Date.parse(latest.time) - Date.parse(time)));
const when = (time) => (time.slice(0, 10) === latest.time.slice(0, 10) ? clock(time) : `${time.slice(0, 10)} ${clock(time)}`);
const spend = (amount) => dollars(latest.costs.is_known ? amount : null);
