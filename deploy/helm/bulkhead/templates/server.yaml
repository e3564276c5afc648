{{- if .Values.server.enabled }}
{{- $name := printf "%s-server" (include "bulkhead.name" .) }}
{{- $server := .Values.server }}
{{- $config := include "bulkhead.serverConfig" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
  annotations: {{- toYaml $server.serviceAccountAnnotations | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
data:
  config.yaml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "bulkhead.serverSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bulkhead.serverSelector" . | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) $server.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "bulkhead.pod" (dict "root" . "part" $server) | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ add $server.preStopSeconds $server.shutdownSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "bulkhead.serverSelector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: server
          {{- include "bulkhead.image" . | nindent 10 }}
          args: [server]
          env:
            - {name: BULKHEAD_CONFIG, value: /etc/bulkhead/config/config.yaml}
            - {name: BULKHEAD_DATA_DIR, value: /var/lib/bulkhead}
            - name: BULKHEAD_PEERS_ADVERTISE
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- range $key, $optional := dict "database" false "master-key" false "redis" true "operators" true "s3-access-key-id" true "s3-secret-access-key" true }}
            - name: BULKHEAD_{{ $key | upper | replace "-" "_" }}
              valueFrom:
                secretKeyRef: {name: {{ $server.existingSecret | quote }}, key: {{ $key }}, optional: {{ $optional }}}
            {{- end }}
            {{- with $server.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: api, containerPort: 7700}
            - {name: peers, containerPort: 7701}
            - {name: metrics, containerPort: 7702}
          {{- include "bulkhead.probes" . | nindent 10 }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ $server.preStopSeconds }}}
          resources: {{- toYaml $server.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/bulkhead/config, readOnly: true}
            - {name: data, mountPath: /var/lib/bulkhead}
            - {name: tmp, mountPath: /tmp}
            {{- if $server.tlsSecret }}
            - {name: tls, mountPath: /etc/bulkhead/tls, readOnly: true}
            {{- end }}
            {{- if .Values.trustConfigMap }}
            - {name: trust, mountPath: /etc/bulkhead/trust, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with $server.tlsSecret }}
        - {name: tls, secret: {secretName: {{ . | quote }}, defaultMode: 288}} # 0440
        {{- end }}
        {{- with .Values.trustConfigMap }}
        - {name: trust, configMap: {name: {{ . | quote }}}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "bulkhead.serverSelector" . | nindent 6 }}
{{- end }}
