apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "textblind.name" . }}-server
  labels: {{- include "textblind.labels" (list . "server") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "textblind.selector" (list . "server") | nindent 6 }}
