{{- define "bulkhead.name" -}}
{{ contains "bulkhead" .Release.Name | ternary .Release.Name (printf "%s-bulkhead" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "bulkhead.selector" -}}
app.kubernetes.io/name: bulkhead
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "bulkhead.serverSelector" -}}
{{ include "bulkhead.selector" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "bulkhead.labels" -}}
{{ include "bulkhead.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "bulkhead.image" -}}
{{- $image := .Values.image -}}
image: "{{ $image.repository }}{{ with $image.tag }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* A configuration file. Takes the root, the part's own settings, and those that the chart decides. */}}
{{- define "bulkhead.config" -}}
{{- $config := mergeOverwrite (deepCopy .root.Values.config) (deepCopy .own) .fixed (dict "metrics_listen" ":7702") -}}
{{- if .root.Values.trustConfigMap }}{{ $_ := set $config "trust" (list "/etc/bulkhead/trust/ca.crt") }}{{ end -}}
{{ toYaml $config }}
{{- end }}

{{- define "bulkhead.serverConfig" -}}
{{- $server := .Values.server -}}
{{- $fixed := dict "listen" ":7700" "public_url" .Values.publicURL "peers" (dict "listen" ":7701") "shutdown_timeout" (printf "%ds" (int $server.shutdownSeconds)) -}}
{{- if $server.tlsSecret }}{{ $_ := set $fixed "tls" (dict "cert" "/etc/bulkhead/tls/tls.crt" "key" "/etc/bulkhead/tls/tls.key") }}{{ end -}}
{{ include "bulkhead.config" (dict "root" . "own" $server.config "fixed" $fixed) }}
{{- end }}

{{/* What servers' and workers' pods share. Takes the root and the part's values. */}}
{{- define "bulkhead.pod" -}}
automountServiceAccountToken: false
# A Service's variables would begin with BULKHEAD_, as settings do.
enableServiceLinks: false
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .part "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "bulkhead.probes" -}}
# A start can wait for a migration.
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 3
{{- end }}
