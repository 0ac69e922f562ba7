{{- if (include "fusebox.spend" . | fromJson).hasClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "fusebox.name" . }}
  labels: {{- include "fusebox.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.state.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.state.size }} }
{{- end }}
