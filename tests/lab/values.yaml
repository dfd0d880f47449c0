# The chart in the lab. Faults are injected on n1, so the webhook lives on n2.
image:
  repository: 10.77.0.1:5000/kproxy
admission:
  nodeSelector: {kubernetes.io/hostname: n2}
# This label keeps the agent off one node without replacing it on the others.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: lab/no-agent, operator: DoesNotExist}]
