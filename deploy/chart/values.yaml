# What kube-proxy runs is set in the ConfigMap kproxy-system/kproxy-overrides, which this chart does not own.

# kproxy's own image, as pushed by `make image IMAGE=...`.
image:
  repository: localhost/kproxy
  # The chart's appVersion when empty.
  tag: ""
  # Pins the image, as sha256:...
  digest: ""
  pullPolicy: IfNotPresent
# Secrets in kproxy-system for that image, as [{name: regcred}].
imagePullSecrets: []

# The kube-proxy image for nodes that no override gives one. When empty, the provider's is followed.
kubeProxyImage: ""
# A mirror prefix for the kube-proxy image, such as registry.example.com/k8s.
imageRegistry: ""
# The API server's real address, such as https://10.0.0.1:6443. When empty, each node follows its kubelet.
apiServer: ""
# How long kube-proxy's token lasts. It is renewed daily, so this is how long kube-proxy outlives the agent.
tokenLifetime: 8760h

# When empty, each node follows its kubelet. One that is set wins, and must then be there on every node.
paths:
  staticPods: ""
  criSocket: ""
  # Not mounted when apiServer is set.
  kubeletKubeconfig: ""

log:
  format: text
  level: info

# The agent's probes and metrics, on the host's network: on loopback, or with monitoring.podMonitor on the node's address.
http:
  port: 10289

resources:
  requests: {cpu: 10m, memory: 24Mi}
  # Leaves room for the agent that coordinates a large rollout, and for `kubectl exec`.
  limits: {memory: 256Mi}

# The agent runs on every Linux node but virtual ones, and tolerates every taint. These narrow that down.
nodeSelector: {}
affinity: {}
podLabels: {}
podAnnotations: {}
# How many agents an upgrade replaces at once. kube-proxy goes on running meanwhile.
maxUnavailable: 25%

# Refuses a bad kproxy-overrides at `kubectl apply`, and keeps its history. Rollouts never depend on it.
admission:
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 24Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For all three, as {release: kube-prometheus-stack} for that chart's Prometheus.
  labels: {}
