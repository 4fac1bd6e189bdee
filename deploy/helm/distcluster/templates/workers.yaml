apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "distcluster.name" . }}-worker
  labels: {{- include "distcluster.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.workers.replicas }}
  selector:
    matchLabels:
      {{- include "distcluster.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    {{- include "distcluster.pod" (dict "top" . "role" "worker" "size" .Values.workers) | nindent 4 }}
          args:
            - dask
            - worker
            - {{ include "distcluster.address" . }}
            {{- $cpu := toString .Values.workers.cpu }}
            - --nthreads={{ divf (trimSuffix "m" $cpu) (ternary 1000 1 (hasSuffix "m" $cpu)) | max 1 }}
            - --memory-limit=$(MEMORY_BYTES)
            - --no-nanny # Kubernetes restarts it.
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
