# The ConfigMap itself, for `kubectl apply` or GitOps. Each team owns a key.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kproxy-overrides
  namespace: kproxy-system
data:
  platform: |
    images:
      registry: registry.example.com/k8s
  edge: |
    nodeSelector:
      matchLabels: {pool: edge}
    kubeProxy:
      config:
        metricsBindAddress: 0.0.0.0:10249
