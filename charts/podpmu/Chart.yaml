apiVersion: v2
name: podpmu
description: Per-pod CPU performance counters, exported over OTLP
type: application
version: 0.1.0
appVersion: 0.1.0
# For read-only mounts that cover the mounts below them.
kubeVersion: ">=1.31.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
