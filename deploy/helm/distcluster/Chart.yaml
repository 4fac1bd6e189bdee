apiVersion: v2
name: distcluster
description: One distcluster job, with a Dask scheduler and workers of its own
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0"
