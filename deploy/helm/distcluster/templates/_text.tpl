{{/*
Helm parses YAML before any template runs, so `y` arrives as true, `007` as 7 and `1.10` as 1.1.
This gives a `value` as it was written, or else fails and says `where` it is. If the value is to be
read as a `number`, its spelling does not matter, as long as no digit was lost.
*/}}
{{- define "distcluster.text" -}}
{{- if has (kindOf .value) (list "string" "int64") }}
{{- .value }}
{{- else if and .number (kindIs "float64" .value) (lt (maxf .value (mulf .value -1)) 9007199254740992.0) }}
{{- toJson .value }}
{{- else }}
{{- fail (printf "%s was read as %s, which may not be what was written. Put it in quotes, or use --set-string." .where (toJson .value)) }}
{{- end }}
{{- end }}

{{/* The same, quoted, for a container's args and env, where Kubernetes expands $(NAME) and $$. */}}
{{- define "distcluster.literal" -}}
{{ include "distcluster.text" . | replace "$" "$$" | toJson }}
{{- end }}

{{/* Fails if one of the settings that are names was not read as text. */}}
{{- define "distcluster.checkNames" -}}
{{- range $where := list "image.repository" "image.tag" "s3.secret" "s3.endpoint" "s3.region" "volume.claim" "volume.path" "serviceAccount" "tls.secret" }}
{{- $value := $.Values }}
{{- range splitList "." $where }}{{ $value = get $value . }}{{ end }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := include "distcluster.text" (dict "where" $where "value" $value) }}
{{- end }}
{{- end }}
{{- if or (hasKey .Values.env "true") (hasKey .Values.env "false") }}
{{- fail "A name in env, such as Y or OFF, was read as true or false. Put it in quotes." }}
{{- end }}
{{- end }}
