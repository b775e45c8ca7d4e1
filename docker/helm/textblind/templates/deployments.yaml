{{- $name := include "textblind.name" . }}
{{- $image := required "Set image to where you pushed the image, such as registry.example/textblind:1." .Values.image }}

{{- $settings := dict }}
{{- range $key, $value := .Values.settings }}
  {{- if not (kindIs "invalid" $value) }}
    {{- $_ := set $settings $key (include "textblind.setting" $value) }}
  {{- end }}
{{- end }}
{{- /* Probes and scrapes name the pod's own address, which the server always accepts. */}}
{{- with $settings.ALLOWED_HOSTS }}
  {{- $service := printf "%s.%s" $name $.Release.Namespace }}
  {{- $hosts := list . $name $service (printf "%s.svc" $service) (printf "%s.svc.%s" $service $.Values.clusterDomain) }}
  {{- $_ := set $settings "ALLOWED_HOSTS" (concat $hosts (ternary $.Values.ingress.hosts list $.Values.ingress.enabled) | join ",") }}
{{- end }}

{{- /* A server that is stopped goes on for this long, until the Service and the Ingress no longer send to it. */}}
{{- $pause := 5 }}

{{- range $component := list "server" "worker" }}
{{- $values := get $.Values $component }}
{{- $isServer := eq $component "server" }}
{{- $access := ternary (list "ADMIN_TOKEN" "API_KEY" "API_KEYS") list $isServer }}
{{- $resources := deepCopy $values.resources }}
{{- if $values.gpus }}
  {{- $resources = merge $resources (dict "limits" (dict $.Values.gpuResource $values.gpus)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "textblind.labels" (list $ $component) | nindent 4 }}
spec:
  {{- if not (and $isServer $.Values.autoscaler.enabled) }}
  replicas: {{ int $values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ int $.Values.firstStartSeconds }}
  strategy: {{- toYaml $values.strategy | nindent 4 }}
  selector:
    matchLabels: {{- include "textblind.selector" (list $ $component) | nindent 6 }}
  template:
    metadata:
      labels: {{- include "textblind.selector" (list $ $component) | nindent 8 }}
      annotations:
        {{- include "textblind.secretsChecksum" (list $ (concat $access (list "HF_TOKEN" "REDIS_PASSWORD" "REDIS_URL"))) | nindent 8 }}
        {{- with $values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "textblind.podDefaults" (list $ $.Values) | nindent 6 }}
      # Process 1 would ignore SIGTERM until it has a handler, and would have to reap the compiler's processes.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: {{ add $pause (required "settings.SHUTDOWN_GRACE is needed." $settings.SHUTDOWN_GRACE) 10 }}
      {{- with $values.scheduling }}{{ toYaml . | nindent 6 }}{{ end }}
      {{- if and $isServer (not (hasKey $values.scheduling "topologySpreadConstraints")) }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "textblind.selector" (list $ $component) | nindent 14 }}
      {{- end }}
      containers:
        - name: {{ $component }}
          image: {{ quote $image }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          {{- if $isServer }}
          args: [serve, --host, {{ quote $values.host }}, --port, "8000"]
          ports:
            - {name: http, containerPort: 8000}
          # /healthz answers while the model is downloaded or mined, so no probe ends a long first start.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote $pause }}]}
          {{- else }}
          args: [worker]
          # Not a liveness probe: it also fails while Redis is down, and a restart would lose the job's work.
          readinessProbe:
            exec: {command: [textblind, worker, --check]}
            periodSeconds: 30
            timeoutSeconds: 20
          {{- end }}
          env:
            # CUDA keeps a cache in the home folder.
            - {name: HOME, value: /tmp}
            # Not auto, which would hide a missing driver.
            - {name: TEXTBLIND_DEVICE, value: {{ ternary "cpu" "cuda" (empty $values.gpus) }}}
            {{- range $key, $value := $settings }}
            - {name: TEXTBLIND_{{ $key }}, value: {{ quote $value }}}
            {{- end }}
            {{- range append $access "REDIS_URL" }}
            {{- with include "textblind.secretVariable" (list $ (print "TEXTBLIND_" .) .) }}{{ indent 12 . }}{{ end }}
            {{- end }}
            {{- with include "textblind.secretVariable" (list $ "HF_TOKEN" "HF_TOKEN") }}{{ indent 12 . }}{{ end }}
            {{- with include "textblind.secretVariable" (list $ "REDIS_PASSWORD" "REDIS_PASSWORD") }}{{ indent 12 . }}
            - {name: TEXTBLIND_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379/0"}
            {{- end }}
            {{- with $.Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          resources: {{- toYaml $resources | nindent 12 }}
          {{- include "textblind.containerSecurity" $ | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: models, mountPath: /models}
            # The compiled model is written here, and loaded from here.
            - {name: tmp, mountPath: /tmp}
            {{- with $.Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: models
          {{- with $.Values.modelCache.existingClaim | default (ternary (print $name "-models") "" $.Values.modelCache.create) }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with $.Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
