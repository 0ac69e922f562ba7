# Prometheus alert rules. docs/incidents.md says what to do about each.
groups:
- name: fusebox
  rules:
  - alert: FuseboxRequestsUnanswered
    # A fallback_message is a 200 to the client, but no model answered it.
    expr: |
      sum by (job, route) (rate(fusebox_requests_total{outcome=~"failed|fallback"}[5m]))
        / sum by (job, route) (rate(fusebox_requests_total{outcome!~"rejected|caller_error|cancelled"}[5m])) > 0.05
    for: 2m
    labels: { severity: critical }
    annotations:
      summary: "No target answers {{ $value | humanizePercentage }} of the requests on route {{ $labels.route }}."

  - alert: FuseboxProviderRefusesAccount
    expr: sum by (job, target, outcome) (increase(fusebox_attempts_total{outcome=~"auth|quota|unknown_model"}[5m])) > 0
    labels: { severity: critical }
    annotations:
      summary: "Calls to {{ $labels.target }} fail with {{ $labels.outcome }}, which will not mend by itself."

  - alert: FuseboxNotScraped
    expr: absent(fusebox_breaker_state)
    for: 2m
    labels: { severity: critical }
    annotations:
      summary: "No gateway reports its stats."

  - alert: FuseboxBreakerOpen
    expr: max by (job, target, model) (fusebox_breaker_state unless fusebox_maintenance == 1) > 0
    for: 2m
    labels: { severity: warning }
    annotations:
      summary: "The breaker of {{ $labels.target }}{{ with $labels.model }} for {{ . }}{{ end }} is not closed."

  - alert: FuseboxTargetSilent
    expr: max by (job, target, model) (fusebox_silent unless fusebox_maintenance == 1) > 0
    for: 2m
    labels: { severity: warning }
    annotations:
      summary: "Calls to {{ $labels.target }}{{ with $labels.model }} for {{ . }}{{ end }} get no output, and requests avoid it."

  - alert: FuseboxFailingOver
    expr: |
      sum by (job, route) (rate(fusebox_requests_total{outcome=~"failed_over|resumed"}[5m]))
        / sum by (job, route) (rate(fusebox_requests_total[5m])) > 0.2
    for: 15m
    labels: { severity: warning }
    annotations:
      summary: "{{ $value | humanizePercentage }} of the requests on route {{ $labels.route }} fail over."

  - alert: FuseboxRequestsRejected
    expr: |
      sum by (job) (rate(fusebox_requests_total{outcome="rejected"}[5m]))
        / sum by (job) (rate(fusebox_requests_total[5m])) > 0.2
    for: 10m
    labels: { severity: warning }
    annotations:
      summary: "The gateway itself refuses {{ $value | humanizePercentage }} of the requests."

  - alert: FuseboxSlowFirstToken
    expr: histogram_quantile(0.95, sum by (job, target, le) (rate(fusebox_first_token_ms_bucket[5m]))) > 30000
    for: 10m
    labels: { severity: warning }
    annotations:
      summary: "More than 5% of the streams from {{ $labels.target }} take over 30 s to begin."

  - alert: FuseboxSpendSurge
    # In dollars an hour. The floor keeps a quiet gateway's first requests from counting as a surge.
    expr: |
      sum by (job) (rate(fusebox_cost_nanousd_total[15m])) * 3600 / 1e9 > 5
        and sum by (job) (rate(fusebox_cost_nanousd_total[15m]))
          > 3 * sum by (job) (rate(fusebox_cost_nanousd_total[1h] offset 30m))
    for: 5m
    labels: { severity: warning }
    annotations:
      summary: 'Spend has more than tripled, to ${{ $value | printf "%.0f" }} an hour.'

  - alert: FuseboxAlertsDropped
    expr: sum by (job) (increase(fusebox_alert_deliveries_total{outcome="dropped"}[15m])) > 0
    labels: { severity: warning }
    annotations:
      summary: "The gateway gave up on sending an alert to its webhook."

  - alert: FuseboxFleetDisconnected
    # An instance whose fleet was taken out of its configuration counts no instances.
    expr: fusebox_fleet_connected == 0 and fusebox_fleet_instances > 0
    for: 2m
    labels: { severity: warning }
    annotations:
      summary: "{{ $labels.instance }} cannot reach Redis, and enforces its limits alone."
