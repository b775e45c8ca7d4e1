{{/* Short enough for the suffixes that a StatefulSet adds to its pods' labels. */}}
{{- define "textblind.name" -}}
{{- $name := ternary .Release.Name (printf "%s-textblind" .Release.Name) (contains "textblind" .Release.Name) -}}
{{- if gt (len $name) 46 -}}
{{- printf "%s-%s" (trunc 37 $name) (sha256sum $name | trunc 8) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* These two take a list: the root, and the component. */}}
{{- define "textblind.selector" -}}
app.kubernetes.io/name: textblind
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "textblind.labels" -}}
{{ include "textblind.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
helm.sh/chart: textblind-{{ (first .).Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* JSON: for each secret that is in use, the name of the Secret that holds it. */}}
{{- define "textblind.secrets" -}}
{{- $own := include "textblind.name" . -}}
{{- $secrets := dict "ADMIN_TOKEN" $own -}}
{{- range $key, $_ := .Values.secrets.given -}}
  {{- $_ := set $secrets $key $own -}}
{{- end -}}
{{- with .Values.secrets.existing -}}
  {{- if ne (empty .name) (empty .keys) -}}
    {{- fail "Set both secrets.existing.name and secrets.existing.keys, or neither." -}}
  {{- end -}}
  {{- if eq .name $own -}}
    {{- fail (printf "The chart's own Secret is named %s. Give secrets.existing another name." $own) -}}
  {{- end -}}
  {{- range .keys -}}
    {{- if hasKey $.Values.secrets.given . -}}
      {{- fail (printf "%s is in both secrets.given and secrets.existing.keys. Remove one." .) -}}
    {{- end -}}
    {{- $_ := set $secrets . $.Values.secrets.existing.name -}}
  {{- end -}}
{{- end -}}
{{- if and $secrets.REDIS_URL $secrets.REDIS_PASSWORD -}}
  {{- fail "REDIS_PASSWORD is for the chart's own Redis. Put the password of yours in REDIS_URL." -}}
{{- else if not (or $secrets.REDIS_URL $secrets.REDIS_PASSWORD) -}}
  {{- $_ := set $secrets "REDIS_PASSWORD" $own -}}
{{- end -}}
{{- toJson $secrets -}}
{{- end -}}

{{/* Takes a list: the root, a variable, and a secret. Empty if that secret is not in use. */}}
{{- define "textblind.secretVariable" -}}
{{- with get (include "textblind.secrets" (first .) | fromJson) (last .) }}
- name: {{ index $ 1 }}
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: {{ last $ }}}
{{- end }}
{{- end -}}

{{/* Takes a list: the root, and the secrets that a pod reads. It changes when one is given anew, so the pod restarts. */}}
{{- define "textblind.secretsChecksum" -}}
{{- $given := list -}}
{{- range last . -}}
  {{- $given = append $given (get (first $).Values.secrets.given .) -}}
{{- end -}}
checksum/secrets: {{ toJson $given | sha256sum | quote }}
{{- end -}}

{{/* A setting as text. Helm reads every number as a float, and would print a large one with an exponent. */}}
{{- define "textblind.setting" -}}
{{- if kindIs "slice" . }}{{ join "," . }}{{ else if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Takes a list: the root, and the values that hold this pod's podSecurityContext. */}}
{{- define "textblind.podDefaults" -}}
automountServiceAccountToken: false
# Kubernetes would set variables for each Service, such as TEXTBLIND_PORT, in the settings' own prefix.
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
securityContext:
  {{- $fixed := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
  {{- merge (deepCopy ((last .).podSecurityContext | default dict)) $fixed | toYaml | nindent 2 }}
{{- end -}}

{{- define "textblind.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}
