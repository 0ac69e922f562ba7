// The last day by the minute, with the incidents marked.

const MINUTE_MS = 60_000;
/** A chart has at most this many bars, so that each can be seen on a phone. */
const MOST_BARS = 144;
let minutes = [];

const totalOf = (field) => (some) => sum(some.map((minute) => minute[field]));
const meanLatency = (some) => sum(some.map((it) => it.latency_ms * it.with_output)) / Math.max(1, totalOf("with_output")(some));
/** Each has a name, a tone, a figure for some minutes, and a way to write that. */
const MEASURES = [
  ["Requests", "plain", totalOf("requests"), whole],
  ["Errors", "bad", totalOf("errors"), whole],
  ["Failovers", "warn", totalOf("failovers"), whole],
  ["Latency", "plain", meanLatency, latency],
  ["Cost", "plain", totalOf("cost_usd"), spend],
];

function drawLastDay({ time, incident_history: incidents }) {
  const span = $("span").value * 60, barMs = MINUTE_MS * Math.ceil(span / MOST_BARS), barCount = (span * MINUTE_MS) / barMs;
  const end = (Math.floor(Date.parse(time) / barMs) + 1) * barMs, start = end - barCount * barMs;
  const bars = Array.from({ length: barCount }, () => []);
  for (const minute of minutes) bars[Math.floor((Date.parse(minute.time) - start) / barMs)]?.push(minute);
  const x = (at) => Math.max(0, (Date.parse(at) - start) / barMs);
  const marked = incidents.filter(({ ended }) => Date.parse(ended ?? time) >= start);
  const mark = ({ started, ended }) => {
    const width = Math.max(barCount / 100, x(ended ?? time) - x(started));
    const place = { "data-incident": started, x: Math.min(x(started), barCount - width).toFixed(2), width: width.toFixed(2) };
    // No bar reaches the strip at the top.
    return [element("rect", { class: "shade", ...place, height: 30 }), element("rect", { class: "mark", ...place, height: 3 })];
  };
  const timeAt = (bar) => clock(new Date(start + bar * barMs).toISOString()).slice(0, 5);
  const figure = ([name, tone, read, write]) => {
    const heights = bars.map(read), top = Math.max(...heights), inAll = read(bars.flat());
    const outline = heights.map((height, bar) => `V${(height && Math.max(0.7, (25 * height) / top)).toFixed(2)}H${bar + 1}`).join("");
    const peak = top ? `; peak ${write(top)} at ${timeAt(heights.indexOf(top))}` : "";
    const caption = `${name === "Latency" ? "mean wait for output" : "in all"} ${write(inAll)}${peak}`;
    return element("figure", {}, element("figcaption", {}, element("b", {}, name), note(caption)),
      element("svg", { viewBox: `0 0 ${barCount} 30`, preserveAspectRatio: "none", role: "img", "aria-label": `${name}: ${caption}` },
        ...marked.flatMap(mark), element("path", { class: tone, transform: "matrix(1 0 0 -1 0 30)", d: `M0 0${outline}V0Z` })));
  };
  patch($("charts"), MEASURES.map(figure));
  patch($("axis"), [0, 1, 2, 3, 4].map((quarter) => note(timeAt((barCount * quarter) / 4))));
  setText("chart-note", `UTC; a bar is ${duration(barMs)}${marked.length ? "; incidents are purple" : ""}`);
}
