# yaml-language-server: $schema=../../schema/overrides.schema.json
# Move two pools to nftables. A change of mode interrupts Services on each node until its first sync.
nodeSelector:
  matchExpressions:
  - {key: pool, operator: In, values: [edge, canary]}
kubeProxy:
  config:
    mode: nftables
    nodePortAddresses: [primary]
  extraArgs: ["--v=2", "--conntrack-min", "262144"]
