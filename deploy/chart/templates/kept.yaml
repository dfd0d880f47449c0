{{- /*
What kube-proxy needs in order to go on syncing once the chart is gone.
A release in kproxy-system cannot own that namespace: Helm needs it before the first object, and never deletes it.
*/}}
{{- if ne .Release.Namespace "kproxy-system" }}
apiVersion: v1
kind: Namespace
metadata:
  name: kproxy-system
  labels:
    {{- include "kproxy.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
  annotations:
    {{- include "kproxy.keep" . | nindent 4 }}
---
{{- end }}
{{ include "kproxy.serviceAccount" "kube-proxy" }}
  annotations:
    {{- include "kproxy.keep" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kproxy-kube-proxy
  labels:
    {{- include "kproxy.labels" . | nindent 4 }}
  annotations:
    {{- include "kproxy.keep" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects:
  - {kind: ServiceAccount, name: kube-proxy, namespace: kproxy-system}
