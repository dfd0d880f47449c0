apiVersion: v1
kind: Pod
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
    k8s-app: kube-proxy
    kproxy/revision: 1e88e9ee92
  name: kube-proxy-1e88e9ee92-4
  namespace: kube-system
spec:
  containers:
  - command:
    - /var/lib/kproxy/gates/331136218ea3b680/kproxy-gate
    - --pod
    - 1e88e9ee92-4
    - --
    - /usr/local/bin/kube-proxy
    - --config=/var/lib/kproxy/pods/1e88e9ee92-4/config.yaml
    - --hostname-override=n1
    env:
    - name: NODE_NAME
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: spec.nodeName
    image: registry.k8s.io/kube-proxy:v1.34.0
    imagePullPolicy: IfNotPresent
    name: kube-proxy
    securityContext:
      privileged: true
      runAsUser: 0
    volumeMounts:
    - mountPath: /lib/modules
      name: lib-modules
      readOnly: true
    - mountPath: /run/xtables.lock
      name: xtables-lock
    - mountPath: /var/lib/kproxy
      name: kproxy-state
      readOnly: true
    - mountPath: /run/kproxy/gates
      name: kproxy-gates
      readOnly: false
  enableServiceLinks: false
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  terminationGracePeriodSeconds: 5
  tolerations:
  - operator: Exists
  volumes:
  - hostPath:
      path: /lib/modules
    name: lib-modules
  - hostPath:
      path: /run/xtables.lock
      type: FileOrCreate
    name: xtables-lock
  - hostPath:
      path: /var/lib/kproxy
      type: Directory
    name: kproxy-state
  - hostPath:
      path: /run/kproxy/gates
      type: DirectoryOrCreate
    name: kproxy-gates
