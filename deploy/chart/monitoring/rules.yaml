# Prometheus alerts for kproxy. They expect the agents in the job kproxy-agent, each target with a `node` label.
groups:
  - name: kproxy
    rules:
      - alert: KproxyUnhealthy
        expr: min by (node) (kproxy_healthy) == 0 unless on (node) kproxy_api_server_reachable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "kube-proxy on {{ $labels.node }} does not work, so its Service rules go stale."
          runbook: docs/monitoring.md#kproxyunhealthy

      # One alert for all nodes, since an outage of the API server concerns each of them.
      - alert: KproxyApiServerUnreachable
        expr: count(min by (node) (kproxy_healthy) == 0 and on (node) kproxy_api_server_reachable == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the nodes cannot reach the API server, so their Service rules go stale."
          runbook: docs/monitoring.md#kproxyapiserverunreachable

      - alert: KproxyCrashing
        expr: sum by (node) (increase(kproxy_kube_proxy_crashes_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "kube-proxy on {{ $labels.node }} crashed. Its pod's restart count does not show this."
          runbook: docs/monitoring.md#kproxycrashing

      - alert: KproxyRevisionRejected
        expr: max by (node) (kproxy_pending{phase="Rejected"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "A change to kube-proxy failed on {{ $labels.node }}, which keeps what it ran."
          runbook: docs/monitoring.md#kproxyrevisionrejected

      - alert: KproxyChangeStuck
        expr: max by (node) (kproxy_pending{phase=~"Pulling|Parking|Blocked"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A change to kube-proxy is stuck on {{ $labels.node }}."
          runbook: docs/monitoring.md#kproxychangestuck

      # One alert for each kind, since a broken document or an absent registry concerns every node.
      - alert: KproxyProblem
        expr: count by (kind) (kproxy_problems{kind!="AdoptionUndone"} > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} on {{ $value }} of the nodes."
          runbook: docs/monitoring.md#kproxyproblem

      - alert: KproxyAdoptionUndone
        expr: count(kproxy_problems{kind="AdoptionUndone"} > 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The provider's DaemonSet has taken back {{ $value }} of the nodes, which follow no override."
          runbook: docs/monitoring.md#kproxyadoptionundone

      - alert: KproxyTokenNotRenewed
        expr: |
          max by (node) (kproxy_token_expiry_timestamp_seconds)
            == max by (node) (kproxy_token_expiry_timestamp_seconds offset 2d)
          and on (node) kproxy_kube_proxy_info
        labels: {severity: warning}
        annotations:
          summary: "kube-proxy's token on {{ $labels.node }} was not renewed for two days."
          runbook: docs/monitoring.md#kproxytokennotrenewed

      # API servers grant anything from an hour to a year, so the threshold follows what was left before.
      - alert: KproxyTokenExpiring
        expr: |
          max by (node) (kproxy_token_expiry_timestamp_seconds) - time() < 0.2 * clamp_min(
            max_over_time((max by (node) (kproxy_token_expiry_timestamp_seconds) - time())[2d:10m]), 0)
          and on (node) kproxy_kube_proxy_info
        labels: {severity: critical}
        annotations:
          summary: "kube-proxy's token on {{ $labels.node }} is about to run out, or has."
          runbook: docs/monitoring.md#kproxytokenexpiring

      - alert: KproxyAgentDown
        expr: max by (node) (up{job="kproxy-agent"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer."
          runbook: docs/monitoring.md#kproxyagentdown

      # With no pod there is no target to be down. kube-state-metrics tells that from a node that was removed.
      - alert: KproxyAgentGone
        expr: |
          (
            group by (node) (max_over_time(up{job="kproxy-agent"}[1d]))
            unless on (node) up{job="kproxy-agent"}
            and on (node) kube_node_info
          ) or absent(up{job="kproxy-agent"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'There is no agent on {{ or $labels.node "any node" }}.'
          runbook: docs/monitoring.md#kproxyagentgone

      - alert: KproxyLongUnmanaged
        expr: |
          time() - max by (node) (kproxy_mode_since_timestamp_seconds) > 7 * 86400
          and on (node) kproxy_mode{mode="Unmanaged"} == 1
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} has been unmanaged for over a week, and gets no kube-proxy updates."
          runbook: docs/monitoring.md#kproxylongunmanaged
