# For `promtool test rules`. Each case has a series that must alert and a neighbour that must not.
rule_files: [../../envoy/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
- interval: 1m
  input_series:
  - { series: 'fusebox_requests_total{job="f", route="bad", outcome="ok"}', values: 0+90x30 }
  - { series: 'fusebox_requests_total{job="f", route="bad", outcome="failed"}', values: 0+4x30 }
  - { series: 'fusebox_requests_total{job="f", route="bad", outcome="fallback"}', values: 0+6x30 }
  - { series: 'fusebox_requests_total{job="f", route="bad", outcome="rejected"}', values: 0+200x30 }
  - { series: 'fusebox_requests_total{job="f", route="moved", outcome="ok"}', values: 0+49x30 }
  - { series: 'fusebox_requests_total{job="f", route="moved", outcome="failed"}', values: 0+1x30 }
  - { series: 'fusebox_requests_total{job="f", route="moved", outcome="failed_over"}', values: 0+50x30 }
  - { series: 'fusebox_requests_total{job="quiet", route="idle", outcome="failed"}', values: 0x30 }
  - { series: 'fusebox_requests_total{job="quiet", route="idle", outcome="rejected"}', values: 0x30 }
  alert_rule_test:
  - eval_time: 5m
    alertname: FuseboxRequestsUnanswered
    exp_alerts:
    - exp_labels: { job: f, route: bad, severity: critical }
      exp_annotations: { summary: No target answers 10% of the requests on route bad. }
  - { eval_time: 10m, alertname: FuseboxFailingOver }
  - eval_time: 20m
    alertname: FuseboxFailingOver
    exp_alerts:
    - exp_labels: { job: f, route: moved, severity: warning }
      exp_annotations: { summary: 50% of the requests on route moved fail over. }
  - eval_time: 15m
    alertname: FuseboxRequestsRejected
    exp_alerts:
    - exp_labels: { job: f, severity: warning }
      exp_annotations: { summary: The gateway itself refuses 50% of the requests. }

- interval: 1m
  input_series:
  - { series: 'fusebox_breaker_state{job="f", instance="1", target="down"}', values: 0 2 1 2 1 0 0 stale }
  - { series: 'fusebox_breaker_state{job="f", instance="2", target="down"}', values: 0 2 2 2 2 0 0 stale }
  - { series: 'fusebox_breaker_state{job="f", instance="1", target="blip"}', values: 0 0 0 2 0 0 0 stale }
  alert_rule_test:
  - eval_time: 3m
    alertname: FuseboxBreakerOpen
    exp_alerts:
    - exp_labels: { job: f, target: down, severity: warning }
      exp_annotations: { summary: The breaker of down is not closed. }
  - { eval_time: 5m, alertname: FuseboxBreakerOpen }
  - { eval_time: 6m, alertname: FuseboxNotScraped }
  - eval_time: 10m
    alertname: FuseboxNotScraped
    exp_alerts:
    - exp_labels: { severity: critical }
      exp_annotations: { summary: No gateway reports its stats. }

- interval: 1m
  input_series:
  - { series: 'fusebox_attempts_total{job="f", target="a", outcome="auth"}', values: 0 0 1x30 }
  - { series: 'fusebox_attempts_total{job="f", target="b", outcome="provider_error"}', values: 0+9x30 }
  - { series: 'fusebox_alert_deliveries_total{job="f", outcome="dropped"}', values: 0 0 1x30 }
  - { series: 'fusebox_alert_deliveries_total{job="f", outcome="retried"}', values: 0+1x30 }
  alert_rule_test:
  - eval_time: 3m
    alertname: FuseboxProviderRefusesAccount
    exp_alerts:
    - exp_labels: { job: f, target: a, outcome: auth, severity: critical }
      exp_annotations: { summary: "Calls to a fail with auth, which will not mend by itself." }
  - { eval_time: 10m, alertname: FuseboxProviderRefusesAccount }
  - eval_time: 3m
    alertname: FuseboxAlertsDropped
    exp_alerts:
    - exp_labels: { job: f, severity: warning }
      exp_annotations: { summary: The gateway gave up on sending an alert to its webhook. }
  - { eval_time: 20m, alertname: FuseboxAlertsDropped }

- interval: 1m
  input_series:
  - { series: 'fusebox_first_token_ms_bucket{job="f", target="slow", le="30000"}', values: 0+90x30 }
  - { series: 'fusebox_first_token_ms_bucket{job="f", target="slow", le="60000"}', values: 0+100x30 }
  - { series: 'fusebox_first_token_ms_bucket{job="f", target="slow", le="+Inf"}', values: 0+100x30 }
  - { series: 'fusebox_first_token_ms_bucket{job="f", target="fine", le="30000"}', values: 0+97x30 }
  - { series: 'fusebox_first_token_ms_bucket{job="f", target="fine", le="60000"}', values: 0+100x30 }
  - { series: 'fusebox_first_token_ms_bucket{job="f", target="fine", le="+Inf"}', values: 0+100x30 }
  alert_rule_test:
  - eval_time: 15m
    alertname: FuseboxSlowFirstToken
    exp_alerts:
    - exp_labels: { job: f, target: slow, severity: warning }
      exp_annotations: { summary: More than 5% of the streams from slow take over 30 s to begin. }

# From $6 an hour to $60; a steady $60; and from $0.06 to $0.60.
- interval: 1m
  input_series:
  - { series: 'fusebox_cost_nanousd_total{job="surge"}', values: 0+1e8x99 1e10+1e9x30 }
  - { series: 'fusebox_cost_nanousd_total{job="steady"}', values: 0+1e9x130 }
  - { series: 'fusebox_cost_nanousd_total{job="small"}', values: 0+1e6x99 1e8+1e7x30 }
  alert_rule_test:
  - { eval_time: 99m, alertname: FuseboxSpendSurge }
  - eval_time: 120m
    alertname: FuseboxSpendSurge
    exp_alerts:
    - exp_labels: { job: surge, severity: warning }
      exp_annotations: { summary: "Spend has more than tripled, to $60 an hour." }

- interval: 1m
  input_series:
  - { series: 'fusebox_fleet_connected{instance="lost"}', values: 0x10 }
  - { series: 'fusebox_fleet_instances{instance="lost"}', values: 3x10 }
  - { series: 'fusebox_fleet_connected{instance="fine"}', values: 1x10 }
  - { series: 'fusebox_fleet_instances{instance="fine"}', values: 2x10 }
  - { series: 'fusebox_fleet_connected{instance="left"}', values: 0x10 }
  - { series: 'fusebox_fleet_instances{instance="left"}', values: 0x10 }
  alert_rule_test:
  - eval_time: 5m
    alertname: FuseboxFleetDisconnected
    exp_alerts:
    - exp_labels: { instance: lost, severity: warning }
      exp_annotations: { summary: "lost cannot reach Redis, and enforces its limits alone." }

- interval: 1m
  input_series:
  - { series: 'fusebox_breaker_state{job="f", target="any", model="opus"}', values: 2x9 }
  - { series: 'fusebox_maintenance{job="f", target="any", model="opus"}', values: 0x4 1x4 }
  - { series: 'fusebox_silent{job="f", target="hung"}', values: 1x9 }
  - { series: 'fusebox_maintenance{job="f", target="hung"}', values: 0x4 1x4 }
  alert_rule_test:
  - eval_time: 3m
    alertname: FuseboxBreakerOpen
    exp_alerts:
    - exp_labels: { job: f, target: any, model: opus, severity: warning }
      exp_annotations: { summary: The breaker of any for opus is not closed. }
  - eval_time: 3m
    alertname: FuseboxTargetSilent
    exp_alerts:
    - exp_labels: { job: f, target: hung, severity: warning }
      exp_annotations: { summary: "Calls to hung get no output, and requests avoid it." }
  - { eval_time: 6m, alertname: FuseboxBreakerOpen }
  - { eval_time: 6m, alertname: FuseboxTargetSilent }
