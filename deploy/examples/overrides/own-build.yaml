# yaml-language-server: $schema=../../schema/overrides.schema.json
# Run your own build, and follow the cluster's upgrades.
images:
  kubeProxy: "mirror.example.com/kube-proxy:{version}-fips"
