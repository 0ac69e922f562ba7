{{- if .Values.monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "fusebox.name" . }}
  labels: {{- merge (include "fusebox.labels" . | fromYaml) .Values.monitor.labels | toYaml | nindent 4 }}
spec:
  # Makes the job's name fusebox.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "fusebox.selector" . | nindent 6 }}
  podMetricsEndpoints:
  - { port: admin, path: /stats/prometheus, interval: {{ .Values.monitor.interval }} }
---
{{- if not .Values.monitor.from }}{{ fail "monitor.from cannot be empty, which would open the stats to all" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "fusebox.name" . }}
  labels: {{- include "fusebox.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "fusebox.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{ port: 10000 }]
  - ports: [{ port: 9901 }]
    from: {{- toYaml .Values.monitor.from | nindent 4 }}
{{- end }}
