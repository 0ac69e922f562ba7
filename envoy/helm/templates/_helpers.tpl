{{- define "fusebox.name" -}}
{{ contains "fusebox" .Release.Name | ternary .Release.Name (printf "%s-fusebox" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "fusebox.selector" -}}
app.kubernetes.io/name: fusebox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fusebox.labels" -}}
{{ include "fusebox.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The gateway's configuration, in JSON. */}}
{{- define "fusebox.config" -}}
{{- $config := required "config is required: write the gateway's configuration there, or pass --set-file config=FILE" .Values.config }}
{{- $config = kindIs "string" $config | ternary (toString $config) (toJson $config) | fromYaml }}
{{- with $config.Error }}{{ fail (printf "config is neither JSON nor YAML: %s" .) }}{{ end }}
{{- if not (or .Values.allowAnonymous (and $config.tenants (not $config.tenant_from))) }}
{{- fail "config needs tenants with keys (`fusebox key` makes one), or set allowAnonymous" }}
{{- end }}
{{- if .Values.fleet.secret }}
{{- $_ := set $config "fleet" (set ($config.fleet | default dict) "redis_url_env" "FUSEBOX_REDIS_URL") }}
{{- end }}
{{- toPrettyJson $config }}
{{- end }}

{{/* Not ?strict=1: in a provider's outage the pods must stay in the Service, to fail over and to notice the recovery. */}}
{{- define "fusebox.health" -}}
{{- $mount := (include "fusebox.config" . | fromJson).mount | default dict -}}
httpGet:
  path: {{ printf "/%s/v1/health" ($mount.prefix | default "" | trim) | clean | quote }}
  port: http
  {{- with $mount.hosts }}
  httpHeaders:
  - name: Host
    value: {{ first . | replace "*" "probe" | quote }}
  {{- end }}
timeoutSeconds: 5
{{- end }}
