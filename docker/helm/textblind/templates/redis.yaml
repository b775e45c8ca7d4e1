{{- if (include "textblind.secrets" . | fromJson).REDIS_PASSWORD }}
{{- $name := print (include "textblind.name" .) "-redis" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "textblind.labels" (list . "redis") | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "textblind.selector" (list . "redis") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "textblind.selector" (list . "redis") | nindent 8 }}
      annotations: {{- include "textblind.secretsChecksum" (list . (list "REDIS_PASSWORD")) | nindent 8 }}
    spec:
      {{- include "textblind.podDefaults" (list . .Values.redis) | nindent 6 }}
      {{- with .Values.redis.scheduling }}{{ toYaml . | nindent 6 }}{{ end }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          # A job is on disk before it is acknowledged, and is never evicted. Snapshots would keep deleted photos.
          command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory-policy, noeviction]
          args: [--dir, /data, --requirepass, $(REDISCLI_AUTH)]
          env: {{- include "textblind.secretVariable" (list . "REDISCLI_AUTH" "REDIS_PASSWORD") | indent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          # Not a ping, which fails while Redis reads its file.
          livenessProbe:
            tcpSocket: {port: redis}
            failureThreshold: 6
          readinessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.redis.resources | nindent 12 }}
          {{- include "textblind.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.redis.size }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "textblind.labels" (list . "redis") | nindent 4 }}
spec:
  selector: {{- include "textblind.selector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "textblind.labels" (list . "redis") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "textblind.selector" (list . "redis") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 6379}
      from:
        {{- range list "server" "worker" }}
        - podSelector:
            matchLabels: {{- include "textblind.selector" (list $ .) | nindent 14 }}
        {{- end }}
{{- end }}
