# For the Dask operator, which makes the cluster, runs the job, and then removes the cluster.
# Set the image and the job's args, and make the Secret `s3` with AWS_ACCESS_KEY_ID,
# AWS_SECRET_ACCESS_KEY and, for a store other than AWS, AWS_ENDPOINT_URL.
#
# The operator talks to the scheduler without TLS, so here only the NetworkPolicy guards it.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: distcluster
spec:
  job:
    spec:
      <<: &pod
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 10001
          seccompProfile: {type: RuntimeDefault}
        volumes:
          - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
      # The operator counts no restarts, so with OnFailure a job that cannot succeed would keep its
      # cluster for ever. To resume a failed job, delete it and apply it again.
      restartPolicy: Never
      containers:
        - <<: &container
            image: distcluster:0.1.0
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            resources:
              limits: {cpu: "2", memory: 4Gi}
            volumeMounts:
              - {name: tmp, mountPath: /tmp}
          name: job
          envFrom: &credentials
            - secretRef: {name: s3}
          # The operator sets DASK_SCHEDULER_ADDRESS, here and on the workers.
          env:
            # The scheduler's pod may still be waiting for a node, or pulling the image.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 600s}
          args: [distcluster, spectral, "s3://bucket/rows.zarr", -k, "8", -o, "s3://bucket/run.zarr"]
  cluster:
    spec:
      worker:
        replicas: 2
        spec:
          <<: *pod
          containers:
            - <<: *container
              name: worker
              envFrom: *credentials
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GiB]
      scheduler:
        spec:
          <<: *pod
          containers:
            - <<: *container
              name: scheduler
              args: [dask, scheduler, --no-dashboard]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: distcluster
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: distcluster
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: distcluster}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: distcluster}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
