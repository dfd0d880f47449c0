# yaml-language-server: $schema=../../schema/overrides.schema.json
# Leave kube-proxy alone on one node,
overrides:
- {apiVersion: v1, kind: Node, name: worker-3, unmanaged: true}
---
# and on every node of a pool.
nodeSelector:
  matchLabels: {pool: lab}
overrides:
- {apiVersion: apps/v1, kind: DaemonSet, namespace: kproxy-system, name: kproxy-agent, unmanaged: true}
