{{- $paths := .Values.paths | default dict }}
{{- $kubeconfig := and (not .Values.apiServer) $paths.kubeletKubeconfig }}
{{- $host := ternary "$(HOST_IP)" "127.0.0.1" .Values.monitoring.podMonitor -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kproxy-agent
  namespace: kproxy-system
  labels:
    app.kubernetes.io/name: kproxy-agent
    {{- include "kproxy.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kproxy-agent
  updateStrategy:
    type: RollingUpdate
    # No surge: a second agent would need a free pod slot, and the first one's host port.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.maxUnavailable }}}
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/name" "kproxy-agent") (include "kproxy.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: kproxy-agent
      priorityClassName: system-node-critical
      # The agent starts before any CNI, Service or cluster DNS works, and reads kube-proxy's metrics on loopback.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      # To see a kube-proxy that someone else runs, and the one that the gate runs.
      hostPID: true
      terminationGracePeriodSeconds: 10
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 8 }}
      affinity:
        {{- include "kproxy.affinity" . | nindent 8 }}
      tolerations:
        - operator: Exists
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "kproxy.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/kproxy-agent]
          args:
            {{- with .Values.apiServer }}
            - {{ print "--api-server=" . | quote }}
            {{- end }}
            {{- with $kubeconfig }}
            - {{ print "--kubelet-kubeconfig=" . | quote }}
            {{- end }}
            {{- with $paths.staticPods }}
            - {{ print "--static-pod-dir=" . | quote }}
            {{- end }}
            {{- with $paths.criSocket }}
            - {{ print "--cri-socket=" . | quote }}
            {{- end }}
            {{- with .Values.kubeProxyImage }}
            - {{ print "--kube-proxy-image=" . | quote }}
            {{- end }}
            {{- with .Values.imageRegistry }}
            - {{ print "--image-registry=" . | quote }}
            {{- end }}
            - "--token-lifetime={{ .Values.tokenLifetime }}"
            - "--http-address={{ $host }}:{{ .Values.http.port }}"
            - "--log-format={{ .Values.log.format }}"
            - "--log-level={{ .Values.log.level }}"
          # So that `kproxyctl nodes` can say why it exits.
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - {name: http, containerPort: {{ .Values.http.port }}}
          {{- $probed := ternary "" "host: 127.0.0.1, " .Values.monitoring.podMonitor }}
          # Both probes concern the agent alone: a broken kube-proxy must not get it killed.
          livenessProbe:
            httpGet: { {{- $probed }}port: http, path: /livez}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: { {{- $probed }}port: http, path: /readyz}
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # Root owns the CRI socket. The static pod folder may be another user's, as Kubespray's is.
            runAsUser: 0
            runAsGroup: 0
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # Where SELinux enforces, an ordinary container may use neither.
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: state, mountPath: /var/lib/kproxy}
            - {name: run, mountPath: /run/kproxy}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true}
            # Pods' volumes and root file systems are mounted below these. Without propagation, this pod would keep
            # those of finished pods busy.
            {{- $readOnly := not (empty $paths.staticPods) }}
            - {name: host-etc, mountPath: /host/etc, readOnly: {{ $readOnly }}}
            - {name: host-var, mountPath: /host/var, readOnly: {{ $readOnly }}, mountPropagation: HostToContainer}
            - {name: host-run, mountPath: /host/run, readOnly: true, mountPropagation: HostToContainer}
            {{- with $paths.staticPods }}
            - {name: static-pods, mountPath: {{ quote . }}}
            {{- end }}
            {{- with $paths.criSocket }}
            # The folder, as a restarted runtime makes a new socket.
            - {name: cri, mountPath: {{ dir . | quote }}, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- with $kubeconfig }}
            - {name: kubelet-kubeconfig, mountPath: {{ quote . }}, readOnly: true}
            {{- end }}
      volumes:
        # Revisions, the record, the gate and kube-proxy's token.
        - {name: state, hostPath: {path: /var/lib/kproxy, type: DirectoryOrCreate}}
        # The sockets, and the gates' lock and reports.
        - {name: run, hostPath: {path: /run/kproxy, type: DirectoryOrCreate}}
        # The node's pods are counted before parking, so that a second static pod evicts none.
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        # The kubelet's configuration, its static pod folder and the runtime's socket are somewhere in these. Nothing
        # narrower is on every node, and a hostPath that is missing keeps the pod from starting.
        - {name: host-etc, hostPath: {path: /etc, type: Directory}}
        - {name: host-var, hostPath: {path: /var, type: Directory}}
        - {name: host-run, hostPath: {path: /run, type: Directory}}
        {{- with $paths.staticPods }}
        - {name: static-pods, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with $paths.criSocket }}
        - {name: cri, hostPath: {path: {{ dir . | quote }}, type: Directory}}
        {{- end }}
        {{- with $kubeconfig }}
        - {name: kubelet-kubeconfig, hostPath: {path: {{ quote . }}, type: File}}
        {{- end }}
