# yaml-language-server: $schema=../../schema/overrides.schema.json
# Pull kube-proxy from your own registry. The path and tag stay those that the cluster would use.
images:
  registry: registry.example.com/k8s
  pullSecrets: [regcred]
