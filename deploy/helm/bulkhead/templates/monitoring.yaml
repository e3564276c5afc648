{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "bulkhead.name" . }}
  labels: {{- merge (include "bulkhead.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "bulkhead.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # The alerts know the jobs bulkhead-server and bulkhead-worker.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_container_name], targetLabel: job, replacement: bulkhead-$1}
{{- end }}
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "bulkhead.name" $ }}
  labels: {{- merge (include "bulkhead.labels" $ | fromYaml) $.Values.monitoring.labels | toYaml | nindent 4 }}
spec: {{- . | nindent 2 }}
{{- end }}
