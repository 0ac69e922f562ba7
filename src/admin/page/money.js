// Spend over a period, and the budgets of teams and tenants.

const DAY_MS = 86_400_000;
/** The answer of `/v1/costs`, or an `error`. */
let spending = null;

/** The query for the chosen period and column. */
function spendQuery({ time, costs }) {
  const now = Date.parse(time), daysAgo = (days) => new Date(now - days * DAY_MS).toISOString().slice(0, 10);
  const sinceMonday = (new Date(now).getUTCDay() + 6) % 7, sinceFirst = new Date(now).getUTCDate() - 1;
  const [from, to] = {
    today: [0, 0], yesterday: [1, 1], week: [sinceMonday, 0], "last-week": [sinceMonday + 7, sinceMonday + 1], month: [sinceFirst, 0],
    "last-month": [sinceFirst + +daysAgo(sinceFirst + 1).slice(8), sinceFirst + 1], all: [91, 0],
  }[$("period").value].map(daysAgo);
  $("by").value ||= Object.keys(costs.by_team).length ? "team" : Object.keys(costs.by_tenant).length ? "tenant" : "route";
  return `by=${$("by").value}&from=${from}&to=${to}`;
}

function drawSpend() {
  const { rows = [], error, from, to } = spending ?? {}, costs = rows.map((it) => it.cost_usd);
  const top = costs.reduce((most, cost) => Math.max(most, cost), 0);
  const spendRow = (it) => {
    const [column] = Object.keys(it), input = it.input_tokens + it.cached_input_tokens + it.cache_write_tokens;
    return row(
      cell("name", it[column] ?? note(`no ${column}`)), cell("number", whole(it.requests), "", "Requests"),
      cell("number", whole(input), "", "Tokens in"), cell("number", whole(it.output_tokens), "", "Tokens out"),
      element("td", { class: "number", "data-label": "Spend" }, spend(it.cost_usd), element("progress", { max: top || 1, value: it.cost_usd })),
    );
  };
  setText("spend-note", error ?? (!spending ? "Reading…" : `${rows.length ? spend(sum(costs)) : "Nothing"} from ${from} to ${to}, UTC.`));
  drawList("spend", rows[0]?.day ? [...rows].reverse() : rows, spendRow);
}

function budgetCell(budget) {
  if (!budget) return cell("text", "–");
  const { usd, per, spent_usd: spent, is_exhausted: isExhausted } = budget;
  return element("td", { class: "text" },
    isExhausted ? pill("bad", "cut off") : element("meter", { max: usd, value: spent, low: usd * 0.8, high: usd * 0.99, optimum: 0 }),
    `${dollars(Math.max(0, usd - spent))} left of ${dollars(usd)} a ${per}`);
}

/** The top spenders lead, and those that are cut off or near it follow, so that neither kind hides the other. */
function byUrgency(accounts, spent) {
  const LEADERS = 3;
  const used = ({ budget }) => (budget?.is_exhausted ? 2 : budget?.spent_usd >= budget?.usd * 0.8 ? budget.spent_usd / budget.usd : 0);
  const all = Object.entries(accounts).map(([name, account]) => ({ name, ...account })).sort((one, other) => other[spent] - one[spent]);
  return [...all.slice(0, LEADERS), ...all.slice(LEADERS).sort((one, other) => used(other) - used(one))];
}

function drawBudgets({ time, costs }) {
  const teams = byUrgency(costs.by_team, "spent_this_month_usd"), tenants = byUrgency(costs.by_tenant, "total_cost_usd");
  const tenantRow = ({ name, team, expires, budget, total_cost_usd: total }) => {
    const notes = [team && `team ${team}${costs.by_team[team].budget?.is_exhausted ? ", which is cut off" : ""}`, expires && `${expires <= time ? "expired" : "expires"} ${when(expires)}`];
    return row(cell("name", name, notes.filter(Boolean).join("; ")), budgetCell(budget), cell("number", spend(total), "", "Spend"));
  };
  $("team-list").hidden = !teams.length;
  $("tenancy").hidden = !tenants.length;
  drawList("teams", teams, (team) => row(cell("name", team.name), budgetCell(team.budget), cell("number", spend(team.spent_this_month_usd), "", "This month")));
  drawList("tenants", tenants, tenantRow);
}
