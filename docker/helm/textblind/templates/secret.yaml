{{- $name := include "textblind.name" . }}
{{- $installed := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- $data := dict }}
{{- range $key, $holder := include "textblind.secrets" . | fromJson }}
  {{- if eq $holder $name }}
    {{- $_ := set $data $key (get $.Values.secrets.given $key | b64enc | default (get $installed $key) | default (randAlphaNum 43 | b64enc)) }}
  {{- end }}
{{- end }}
{{- if $data }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "textblind.labels" (list . "secrets") | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
