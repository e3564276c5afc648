{{- $account := printf "%s-worker" (include "bulkhead.name" .) }}
{{- if .Values.pools }}
# It has no rights. The namespace's default account might.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
{{- range $pool, $own := .Values.pools }}
{{- $name := printf "%s-%s" $account $pool }}
{{- $worker := mergeOverwrite (deepCopy $.Values.workers) (deepCopy $own) }}
{{- $_ := set $worker "nodeSelector" ($worker.nodeSelector | default (dict "bulkhead/pool" $pool)) }}
{{- $secret := $worker.joinTokenSecret | default (printf "bulkhead-join-%s" $pool) }}
{{- $fixed := dict "worker" (dict "server_url" ($worker.serverURL | default $.Values.publicURL) "drain_timeout" (printf "%ds" (int $worker.drainSeconds))) }}
{{- $config := include "bulkhead.config" (dict "root" $ "own" $worker.config "fixed" $fixed) }}
{{- /* The path names the worker's cgroup on the node, so no two workers there may have the same. */}}
{{- $data := printf "%s/%s/%s" $.Release.Namespace $.Release.Name $pool }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "bulkhead.labels" $ | nindent 4 }}
data:
  config.yaml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- include "bulkhead.labels" $ | nindent 4 }}
spec:
  updateStrategy:
    # No surge: two workers cannot share a data directory.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $worker.maxUnavailable }}}
  selector:
    matchLabels:
      {{- include "bulkhead.selector" $ | nindent 6 }}
      app.kubernetes.io/component: worker
      bulkhead/pool: {{ $pool | quote }}
  template:
    metadata:
      labels:
        {{- include "bulkhead.selector" $ | nindent 8 }}
        app.kubernetes.io/component: worker
        bulkhead/pool: {{ $pool | quote }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) $worker.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "bulkhead.pod" (dict "root" $ "part" $worker) | nindent 6 }}
      serviceAccountName: {{ $account }}
      # Removing the sandboxes can take two minutes more.
      terminationGracePeriodSeconds: {{ add $worker.drainSeconds 150 }}
      containers:
        - name: worker
          {{- include "bulkhead.image" $ | nindent 10 }}
          args: [worker]
          env:
            - {name: BULKHEAD_CONFIG, value: /etc/bulkhead/config/config.yaml}
            - {name: BULKHEAD_DATA_DIR, value: /var/lib/bulkhead/{{ $data }}}
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: BULKHEAD_WORKER_NAME, value: "{{ $pool }}.$(NODE)"}
            # Optional, since a node that has joined needs it no more.
            - name: BULKHEAD_WORKER_JOIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $secret | quote }}, key: token, optional: true}
            {{- with $worker.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: metrics, containerPort: 7702}
          {{- include "bulkhead.probes" $ | nindent 10 }}
          resources: {{- toYaml $worker.resources | nindent 12 }}
          # It makes namespaces, mounts and cgroups. gVisor is the sandboxes' boundary, and this container is not.
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
          volumeMounts:
            - {name: config, mountPath: /etc/bulkhead/config, readOnly: true}
            - {name: data, mountPath: /var/lib/bulkhead/{{ $data }}}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- if $.Values.trustConfigMap }}
            - {name: trust, mountPath: /etc/bulkhead/trust, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: data, hostPath: {path: "{{ clean $worker.hostPath }}/{{ $data }}", type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- with $.Values.trustConfigMap }}
        - {name: trust, configMap: {name: {{ . | quote }}}}
        {{- end }}
{{- end }}
