# Quote any name that YAML would read as something else, such as "y", "007" or "1.10". The chart
# refuses those that are not quoted.
image:
  repository: distcluster # Build deploy/Dockerfile, and push it where the cluster can pull it.
  tag: "" # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Such as [{name: registry}].

job:
  # What follows `distcluster`, such as [kmeans, s3://bucket/x.zarr, -k, 8, -o, s3://bucket/run.zarr].
  # With none, there is only a scheduler and workers.
  args: []
  restarts: 6 # Each resumes where the last one stopped. Evictions are not counted.
  cpu: 2
  memory: 4Gi

scheduler:
  cpu: 1
  memory: 2Gi

workers:
  replicas: 2
  cpu: 2 # Each whole core gets a thread.
  memory: 4Gi
  nodeSelector: {}
  tolerations: []

# Workers and the job must share S3 or a volume.
s3:
  secret: "" # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave out to use a role.
  endpoint: "" # For a store other than AWS.
  region: ""
volume:
  claim: "" # A ReadWriteMany PersistentVolumeClaim.
  path: /data
serviceAccount: "" # For workers and the job, such as one that is bound to a cloud role.

scratchSize: 2Gi # Each pod's /tmp.
env: {} # More variables for every pod.

tls:
  enabled: true
  # A Secret with ca.crt, tls.crt and tls.key. If empty, one is made, and kept across upgrades.
  secret: ""
  days: 365

networkPolicy:
  enabled: true
