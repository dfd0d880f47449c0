{{- if .Values.admission.enabled -}}
{{ include "kproxy.serviceAccount" "kproxy-admission" }}
---
{{ include "kproxy.grant" (dict "account" "kproxy-admission" "name" "kproxy-admission" "rules" `
# To publish the certificate that it makes.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [kproxy-admission]
  verbs: [get, list, watch, patch]
`) }}
---
{{ include "kproxy.grant" (dict "account" "kproxy-admission" "name" "kproxy-admission" "namespace" "kproxy-system" "rules" `
# To watch the overrides and keep their history. An admission policy confines the writes to that.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
# The nodes' reports tell how each rollout ended.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
# OpenShift's leave to run as the user that the pod names.
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [nonroot-v2], verbs: [use]}
`) }}
---
{{ include "kproxy.grant" (dict "account" "kproxy-admission" "name" "kproxy-admission" "namespace" "kube-system" "rules" `
# To hide a node's second kube-proxy pod from Prometheus. An admission policy confines the writes to that.
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
`) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kproxy-admission
  namespace: kproxy-system
  labels:
    app.kubernetes.io/name: kproxy-admission
    {{- include "kproxy.labels" . | nindent 4 }}
spec:
  # Each pod has its own certificate, and the webhook trusts one.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: kproxy-admission
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kproxy-admission
        {{- include "kproxy.labels" . | nindent 8 }}
    spec:
      serviceAccountName: kproxy-admission
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") .Values.admission.nodeSelector | toYaml | nindent 8 }}
      # Whoever has root on this pod's node can write the history.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      {{- with .Values.admission.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: admission
          image: {{ include "kproxy.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/kproxy-agent]
          args: [admission]
          ports:
            - {name: https, containerPort: 8443}
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.admission.resources | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: kproxy-admission
  namespace: kproxy-system
  labels:
    {{- include "kproxy.labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: kproxy-admission
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kproxy-admission
  labels:
    {{- include "kproxy.labels" . | nindent 4 }}
  annotations:
    # AKS would otherwise add to the selector, and the next server-side apply would conflict with it.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: overrides.kproxy-system.svc
    admissionReviewVersions: [v1]
    sideEffects: None
    # The way to the webhook may need kube-proxy, and the edit may be the one that mends it. Each node checks again.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # No caBundle: the pod writes it.
    clientConfig:
      service: {name: kproxy-admission, namespace: kproxy-system, path: /validate, port: 443}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: kproxy-system}
    matchConditions:
      - {name: overrides-only, expression: "request.name == 'kproxy-overrides'"}
{{- end }}
