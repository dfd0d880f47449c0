# yaml-language-server: $schema=../../schema/overrides.schema.json
# Add a label, a variable, requests and a mount to kube-proxy's pod.
kubeProxy:
  podPatch:
    metadata:
      labels: {team: network}
    spec:
      containers:
      - name: kube-proxy
        env:
        - {name: GOMAXPROCS, value: "2"}
        resources:
          requests: {cpu: 100m, memory: 64Mi}
        volumeMounts:
        - {name: certificates, mountPath: /etc/ssl/certs, readOnly: true}
      volumes:
      - name: certificates
        hostPath: {path: /etc/ssl/certs, type: Directory}
