# yaml-language-server: $schema=../../schema/overrides.schema.json
# Pin one pool to exact bytes. The tag is there for people and for the skew check.
nodeSelector:
  matchLabels: {pool: edge}
images:
  kubeProxy: registry.example.com/kube-proxy:v1.34.0@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
