apiVersion: v1
kind: Service
metadata:
  name: {{ include "textblind.name" . }}
  labels: {{- include "textblind.labels" (list . "server") | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: Local # keeps the caller's address
  {{- end }}
  selector: {{- include "textblind.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
