-- Views over fusebox_requests. For example:
--   SELECT tenant, sum(spend_usd) FROM fusebox_spend_by_tenant WHERE day >= toStartOfMonth(today()) GROUP BY tenant

-- A line whose outcome is late_usage or check has a cost, but is no request.
-- Requests that called only targets without a price are counted apart, since their cost is unknown.
CREATE OR REPLACE VIEW fusebox_spend_by_tenant AS
SELECT
    toDate(time) AS day,
    tenant,
    countIf(outcome NOT IN ('late_usage', 'check')) AS requests,
    sum(input_tokens + cached_input_tokens + cache_write_tokens + output_tokens) AS tokens,
    sum(ifNull(cost_usd, 0)) AS spend_usd,
    sumIf(ifNull(cost_usd, 0), usage_estimated) AS estimated_usd,
    countIf(cost_usd IS NULL) AS unpriced_requests
FROM fusebox_requests
GROUP BY day, tenant;

-- A request's whole cost, broken and cancelled calls included, goes to the target that answered it.
CREATE OR REPLACE VIEW fusebox_spend_by_target AS
SELECT
    toDate(time) AS day,
    route,
    target,
    countIf(outcome NOT IN ('late_usage', 'check')) AS requests,
    sum(input_tokens) AS input,
    sum(cached_input_tokens) AS cached_input,
    sum(cache_write_tokens) AS cache_write,
    sum(output_tokens) AS output,
    sum(cost_usd) AS spend_usd
FROM fusebox_requests
WHERE notEmpty(attempts)
GROUP BY day, route, target;

-- Where an outage's traffic went, and what it cost there.
CREATE OR REPLACE VIEW fusebox_spend_on_failovers AS
SELECT
    toStartOfHour(time) AS hour,
    route,
    target,
    count() AS requests,
    sum(cost_usd) AS spend_usd,
    sum(arraySum(call -> if(call.outcome = 'ok', 0, call.duration_ms), attempts)) AS ms_in_failed_calls
FROM fusebox_requests
WHERE outcome IN ('failed_over', 'resumed')
GROUP BY hour, route, target;
