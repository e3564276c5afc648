{{- if .Values.server.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "bulkhead.name" . }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "bulkhead.serverSelector" . | nindent 4 }}
  ports:
    - name: api
      targetPort: api
      port: {{ empty .Values.server.tlsSecret | ternary 80 443 }}
      appProtocol: {{ empty .Values.server.tlsSecret | ternary "http" "https" }}
{{- end }}
