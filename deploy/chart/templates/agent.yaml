{{- $paths := .Values.paths }}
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
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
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
            {{- if .Values.apiServer }}
            - {{ print "--api-server=" .Values.apiServer | quote }}
            {{- else }}
            - {{ print "--kubelet-kubeconfig=" $paths.kubeletKubeconfig | quote }}
            {{- end }}
            - {{ print "--static-pod-dir=" $paths.staticPods | quote }}
            - {{ print "--cri-socket=" $paths.criSocket | quote }}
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
            # Root owns the static pod folder and the CRI socket. No capability is needed on top.
            runAsUser: 0
            runAsGroup: 0
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # Where SELinux enforces, an ordinary container may use neither.
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: state, mountPath: /var/lib/kproxy}
            - {name: run, mountPath: /run/kproxy}
            - {name: static-pods, mountPath: {{ quote $paths.staticPods }}}
            # The folder, as a restarted runtime makes a new socket. Containers' root file systems are mounted below
            # it, and without propagation this pod would keep those of finished containers busy.
            - {name: cri, mountPath: {{ dir $paths.criSocket | quote }}, readOnly: true, mountPropagation: HostToContainer}
            {{- if not .Values.apiServer }}
            - {name: kubelet-kubeconfig, mountPath: {{ quote $paths.kubeletKubeconfig }}, readOnly: true}
            {{- end }}
      volumes:
        # Revisions, the record, the gate and kube-proxy's token.
        - {name: state, hostPath: {path: /var/lib/kproxy, type: DirectoryOrCreate}}
        # The sockets, and the gates' lock and reports.
        - {name: run, hostPath: {path: /run/kproxy, type: DirectoryOrCreate}}
        # kube-proxy's pods.
        - {name: static-pods, hostPath: {path: {{ quote $paths.staticPods }}, type: DirectoryOrCreate}}
        # To pull an image before anything is stopped.
        - {name: cri, hostPath: {path: {{ dir $paths.criSocket | quote }}, type: Directory}}
        {{- if not .Values.apiServer }}
        # For the API server's address alone.
        - {name: kubelet-kubeconfig, hostPath: {path: {{ quote $paths.kubeletKubeconfig }}, type: File}}
        {{- end }}
