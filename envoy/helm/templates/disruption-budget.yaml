apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "fusebox.name" . }}
  labels: {{- include "fusebox.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "fusebox.selector" . | nindent 6 }}
