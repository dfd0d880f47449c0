{{- $labels := merge (include "kproxy.labels" . | fromYaml) (.Values.monitoring.labels | default dict) | toYaml }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kproxy-agent
  namespace: kproxy-system
  labels:
    {{- $labels | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: kproxy-agent
  podMetricsEndpoints:
    - port: http
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        # A node's series then go on through an upgrade of its agent.
        - {action: labeldrop, regex: pod}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kproxy
  namespace: kproxy-system
  labels:
    {{- $labels | nindent 4 }}
spec:
  {{- .Files.Get "monitoring/rules.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kproxy-dashboard
  namespace: kproxy-system
  labels:
    {{- merge ($labels | fromYaml) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  kproxy.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
