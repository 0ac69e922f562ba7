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

{{/* How spend is kept, in JSON. `hasClaim` is true where one pod keeps budgets on a volume, or brings them to a fleet. */}}
{{- define "fusebox.spend" -}}
{{- $config := include "fusebox.config" . | fromJson }}
{{- $hasBudget := false }}
{{- range $section := list $config.tenants $config.targets }}
{{- range $entry := $section }}
{{- if and (kindIs "map" $entry) (hasKey $entry "budget") }}{{ $hasBudget = true }}{{ end }}
{{- end }}
{{- end }}
{{- $hasFleet := not (empty $config.fleet) }}
{{- $needsClaim := and $hasBudget (not $hasFleet) }}
{{- $replicas := kindIs "invalid" .Values.replicas | ternary ($needsClaim | ternary 1 2) .Values.replicas | int }}
{{- if and $needsClaim (gt $replicas 1) }}
{{- fail "each pod would spend the whole of config's budgets: name a Redis in fleet.secret, or set replicas to 1" }}
{{- end }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (include "fusebox.name" .) }}
{{- $keptIn := dig "metadata" "annotations" "fusebox/spend" "" $running }}
{{- $isJoining := and $hasFleet (eq $keptIn "volume") }}
{{- if and $isJoining (gt $replicas 1) }}
{{- fail "the spend so far is on one pod's volume: upgrade once with replicas set to 1, which brings it to the fleet" }}
{{- end }}
{{- $hasClaim := or $needsClaim $isJoining }}
{{- dict "replicas" $replicas "hasClaim" $hasClaim "keptIn" ($hasFleet | ternary "fleet" ($hasClaim | ternary "volume" "pod")) | toJson }}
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
