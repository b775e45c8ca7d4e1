{{- if .Values.autoscaler.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "textblind.name" . }}-server
  labels: {{- include "textblind.labels" (list . "server") | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "textblind.name" . }}-server}
  minReplicas: {{ int .Values.autoscaler.minReplicas }}
  maxReplicas: {{ int .Values.autoscaler.maxReplicas }}
  metrics: {{- toYaml .Values.autoscaler.metrics | nindent 4 }}
  behavior:
    # A new server is ready while it still compiles the model, and that load must not start another.
    scaleUp: {stabilizationWindowSeconds: 120}
{{- end }}
