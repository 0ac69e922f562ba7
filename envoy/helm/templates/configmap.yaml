apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fusebox.name" . }}
  labels: {{- include "fusebox.labels" . | nindent 4 }}
data:
  fusebox.json: {{ include "fusebox.config" . | toYaml | indent 2 | trim }}
