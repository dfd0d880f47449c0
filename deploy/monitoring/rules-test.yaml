# promtool test rules deploy/monitoring/rules-test.yaml
rule_files: [../chart/monitoring/rules.yaml]
evaluation_interval: 5m
tests:
  - name: unhealthy for long, and not for the moment of a switch
    interval: 1m
    input_series:
      - {series: 'kproxy_healthy{node="broken"}', values: 0x10}
      - {series: 'kproxy_healthy{node="switching"}', values: 1x9 0}
    promql_expr_test:
      - expr: &firing count by (alertname, node, kind) (ALERTS{alertstate="firing", alertname!="KproxyAgentGone"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="KproxyUnhealthy", node="broken"}', value: 1}]

  - name: one alert for an outage of the API server, however many nodes lose it
    interval: 1m
    input_series:
      - {series: 'kproxy_healthy{node="a"}', values: 0x10}
      - {series: 'kproxy_healthy{node="b"}', values: 0x10}
      - {series: 'kproxy_api_server_reachable{node="a"}', values: 0x10}
      - {series: 'kproxy_api_server_reachable{node="b"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="KproxyApiServerUnreachable"}', value: 1}]}

  - name: one alert for an adoption that was undone
    interval: 1m
    input_series:
      - {series: 'kproxy_problems{node="a", kind="AdoptionUndone"}', values: 1x30}
      - {series: 'kproxy_problems{node="b", kind="AdoptionUndone"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: &undone [{labels: '{alertname="KproxyAdoptionUndone"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: *undone}

  - name: a new crash, and not old ones that come back with the fallback pod
    interval: 1m
    input_series:
      - {series: 'kproxy_kube_proxy_crashes_total{node="crashed", static_pod="a"}', values: 0x4 1x30}
      - {series: 'kproxy_kube_proxy_crashes_total{node="fell-back", static_pod="a"}', values: 3x3 stale _ 3x30}
      - {series: 'kproxy_kube_proxy_crashes_total{node="fell-back", static_pod="b"}', values: _x4 0 0 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="KproxyCrashing", node="crashed"}', value: 1}]}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: rejected, or stuck over several phases, and not waiting for a turn
    interval: 1m
    input_series:
      - {series: 'kproxy_pending{node="canary", phase="Rejected"}', values: 1x30}
      - {series: 'kproxy_pending{node="held", phase="Held"}', values: 1x30}
      - {series: 'kproxy_pending{node="waiting", phase="Waiting"}', values: 1x30}
      - {series: 'kproxy_pending{node="no-image", phase="Pulling"}', values: 1x14 0x15}
      - {series: 'kproxy_pending{node="no-image", phase="Blocked"}', values: 0x14 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KproxyRevisionRejected", node="canary"}', value: 1}
          - {labels: '{alertname="KproxyChangeStuck", node="no-image"}', value: 1}

  - name: one alert for a problem of many nodes
    interval: 1m
    input_series:
      - {series: 'kproxy_problems{node="a", kind="InvalidOverrides"}', values: 3x15}
      - {series: 'kproxy_problems{node="b", kind="InvalidOverrides"}', values: 3x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="KproxyProblem", kind="InvalidOverrides"}', value: 1}]

  - name: tokens of an hour
    interval: 5m
    input_series:
      - {series: 'kproxy_token_expiry_timestamp_seconds{node="stuck"}', values: 3600x12}
      - {series: 'kproxy_token_expiry_timestamp_seconds{node="renewed"}', values: 3600x5 5400x6}
      - {series: 'kproxy_token_expiry_timestamp_seconds{node="long-dead"}', values: -9000x12}
      - {series: 'kproxy_token_expiry_timestamp_seconds{node="yielded"}', values: 3600x12}
      - {series: 'kproxy_kube_proxy_info{node="stuck"}', values: 1x12}
      - {series: 'kproxy_kube_proxy_info{node="renewed"}', values: 1x12}
      - {series: 'kproxy_kube_proxy_info{node="long-dead"}', values: 1x12}
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="KproxyTokenExpiring", node="stuck"}', value: 1}
          - {labels: '{alertname="KproxyTokenExpiring", node="long-dead"}', value: 1}

  - name: tokens of a year
    interval: 5m
    input_series:
      - {series: 'kproxy_token_expiry_timestamp_seconds{node="stuck"}', values: 31536000x600}
      - {series: 'kproxy_token_expiry_timestamp_seconds{node="renewed"}', values: 31536000x287 31622400x312}
      - {series: 'kproxy_kube_proxy_info{node="stuck"}', values: 1x600}
      - {series: 'kproxy_kube_proxy_info{node="renewed"}', values: 1x600}
    promql_expr_test:
      - {expr: *firing, eval_time: 47h, exp_samples: []}
      - expr: *firing
        eval_time: 49h
        exp_samples: [{labels: '{alertname="KproxyTokenNotRenewed", node="stuck"}', value: 1}]

  - name: an agent that is down or gone, and not a node that was removed
    interval: 1m
    input_series:
      - {series: 'up{job="kproxy-agent", node="down"}', values: 0x20}
      - {series: 'up{job="kproxy-agent", node="gone"}', values: 1 stale}
      - {series: 'up{job="kproxy-agent", node="removed"}', values: 1 stale}
      - {series: 'kube_node_info{node="down"}', values: 1x20}
      - {series: 'kube_node_info{node="gone"}', values: 1x20}
      - {series: 'kube_node_info{node="windows"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KproxyAgentDown", node="down"}', value: 1}
          - {labels: '{alertname="KproxyAgentGone", node="gone"}', value: 1}

  - name: no agent at all
    interval: 1m
    alert_rule_test:
      - alertname: KproxyAgentGone
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: kproxy-agent, severity: warning}
            exp_annotations: {summary: There is no agent on any node., runbook: "docs/monitoring.md#kproxyagentgone"}

  - name: unmanaged for over a week
    interval: 1m
    input_series:
      - {series: 'kproxy_mode_since_timestamp_seconds{node="forgotten"}', values: -700000x5}
      - {series: 'kproxy_mode_since_timestamp_seconds{node="managed"}', values: -700000x5}
      - {series: 'kproxy_mode_since_timestamp_seconds{node="recent"}', values: 0x5}
      - {series: 'kproxy_mode{node="forgotten", mode="Unmanaged"}', values: 1x5}
      - {series: 'kproxy_mode{node="managed", mode="Unmanaged"}', values: 0x5}
      - {series: 'kproxy_mode{node="recent", mode="Unmanaged"}', values: 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="KproxyLongUnmanaged", node="forgotten"}', value: 1}]
