# Values for the kube-prometheus-stack chart. The same relabelling suits any other scrape of kube-proxy.
#
# A parked pod has the labels and the address of the running one, so Prometheus finds the one kube-proxy twice.
# Without the labels that name the pod, the two targets are equal, and it keeps one.
kubeProxy:
  serviceMonitor:
    relabelings:
      - {action: labeldrop, regex: pod|container}
