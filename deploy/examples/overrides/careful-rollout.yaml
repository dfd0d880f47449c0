# yaml-language-server: $schema=../../schema/overrides.schema.json
# Change at most two nodes at once, after the first has run for ten minutes.
rollout:
  maxUnavailable: 2
  soak: 30s
  canarySoak: 10m
