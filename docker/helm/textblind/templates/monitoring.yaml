{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "textblind.name" . }}
  labels: {{- merge (include "textblind.labels" (list . "monitoring") | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "textblind.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The alerts and the dashboard select this job. It would otherwise have the Service's name.
      relabelings:
        - {action: replace, targetLabel: job, replacement: textblind}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "textblind.name" . }}
  labels: {{- merge (include "textblind.labels" (list . "monitoring") | fromYaml) .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  {{- $groups := required "rules.yml must be a link to docker/prometheus/rules.yml." (.Files.Get "rules.yml" | fromYaml).groups }}
  {{- if .Values.autoscaler.enabled }}
    {{- range $group := $groups }}
      {{- $kept := list }}
      {{- range $group.rules }}
        {{- /* It would fire each time that the autoscaler removes a server. */}}
        {{- if ne (get . "alert") "TextblindReplicaLost" }}{{ $kept = append $kept . }}{{ end }}
      {{- end }}
      {{- $_ := set $group "rules" $kept }}
    {{- end }}
  {{- end }}
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
