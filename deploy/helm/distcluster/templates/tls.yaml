{{- if and .Values.tls.enabled (not .Values.tls.secret) }}
{{- $name := printf "%s-tls" (include "distcluster.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "distcluster.labels" . | nindent 4 }}
type: kubernetes.io/tls
{{- with lookup "v1" "Secret" .Release.Namespace $name }}
data: {{ toJson .data }}
{{- else }}
{{- /* The authority's key is thrown away, so this is the only certificate that it ever signs. */}}
{{- $authority := genCA "distcluster authority" (int .Values.tls.days) }}
{{- $host := printf "%s-scheduler" (include "distcluster.name" .) }}
{{- $member := genSignedCert $host nil (list $host) (int .Values.tls.days) $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $member.Cert }}
  tls.key: {{ b64enc $member.Key }}
{{- end }}
{{- end }}
