{{- if .Values.ingress.enabled }}
{{- $name := include "textblind.name" . }}
{{- $secrets := include "textblind.secrets" . | fromJson }}
{{- if not .Values.ingress.hosts }}
  {{- fail "An Ingress needs ingress.hosts." }}
{{- end }}
{{- if not (or $secrets.API_KEY $secrets.API_KEYS .Values.ingress.allowWithoutKey) }}
  {{- fail "Anyone could classify through this Ingress. Set the secret API_KEY or API_KEYS, or ingress.allowWithoutKey." }}
{{- end }}
{{- if not .Values.settings.TRUSTED_PROXIES }}
  {{- fail "Set settings.TRUSTED_PROXIES to the network of the Ingress controller's pods, or all callers have one address." }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  labels: {{- include "textblind.labels" (list . "server") | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .Values.ingress.tls }}
  tls:
    - hosts: {{ toJson .Values.ingress.hosts }}
      secretName: {{ .Values.ingress.tlsSecret | default (print $name "-tls") | quote }}
  {{- end }}
  rules:
    {{- range .Values.ingress.hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: http}}
    {{- end }}
{{- end }}
