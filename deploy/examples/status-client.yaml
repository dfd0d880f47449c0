# Follows each node's status over the read-only socket, as any user and with no privilege but one hostPath.
#
# Mount the folder, not the socket: a new agent makes a new socket in the same folder.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kproxy-status-client
  # A namespace whose Pod Security level allows a hostPath.
  namespace: kproxy-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kproxy-status-client}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kproxy-status-client}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: client
          image: docker.io/fullstorydev/grpcurl:v1.9.3-alpine
          env:
            - {name: SOCKET, value: /run/kproxy/status/status.sock}
          command:
            - sh
            - -c
            - |
              trap exit TERM
              # The stream ends when the agent restarts.
              while true; do
                grpcurl -plaintext "unix://$SOCKET" kproxy.v1.AgentService/WatchStatus &
                wait
                sleep 1
              done
          resources:
            requests: {cpu: 1m, memory: 24Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: status, mountPath: /run/kproxy/status, readOnly: true}
      volumes:
        - {name: status, hostPath: {path: /run/kproxy/status, type: DirectoryOrCreate}}
