apiVersion: v1
kind: Service
metadata:
  name: {{ include "distcluster.name" . }}-scheduler
  labels: {{- include "distcluster.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "distcluster.labels" . | nindent 4 }}
    app.kubernetes.io/component: scheduler
  ports:
    - {name: dask, port: 8786}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "distcluster.name" . }}-scheduler
  labels: {{- include "distcluster.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate} # Two schedulers would split the workers between them.
  selector:
    matchLabels:
      {{- include "distcluster.labels" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
  template:
    {{- include "distcluster.pod" (dict "top" . "role" "scheduler" "size" .Values.scheduler) | nindent 4 }}
          args:
            - dask
            - scheduler
            - --protocol={{ include "distcluster.protocol" . }}
            - --port=8786
            - --no-dashboard
            # Its HTTP port asks for no certificate, so only the pod itself may reach it.
            - --dashboard-address=127.0.0.1:8787
          ports:
            - {name: dask, containerPort: 8786}
          readinessProbe:
            tcpSocket: {port: dask}
            periodSeconds: 10
