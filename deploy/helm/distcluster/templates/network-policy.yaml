{{- if .Values.networkPolicy.enabled }}
# Dask runs any client's code, so only this release's own pods may connect to its pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "distcluster.name" . | quote }}
  labels: {{- include "distcluster.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "distcluster.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "distcluster.labels" . | nindent 14 }}
{{- end }}
