# Values for the kube-prometheus-stack chart. The same relabelling suits any other scrape of kube-proxy.
#
# Without the labels that name the pod, a node's series go on through every switch. Prometheus then also keeps one target
# for a running and a parked pod, which matters with `admission.enabled: false`.
kubeProxy:
  serviceMonitor:
    relabelings:
      - {action: labeldrop, regex: pod|container}
