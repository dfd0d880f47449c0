{{- /*
What some platforms ask before they admit our pods. It does nothing elsewhere. What the slots' pod needs outlives the
chart, as that pod does.
*/}}
{{- define "kproxy.platform" -}}
name: kproxy-node-pods
namespace: kproxy-system
labels:
  {{- include "kproxy.labels" . | nindent 2 }}
annotations:
  {{- include "kproxy.keep" . | nindent 2 }}
{{- end -}}
# GKE admits a critical pod outside kube-system only under a quota. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "kproxy.platform" . | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
# OpenShift admits a pod only under a SecurityContextConstraints that its account may use.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "kproxy.platform" . | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "kproxy.platform" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-node-pods}
subjects:
  - {kind: ServiceAccount, name: kproxy-agent, namespace: kproxy-system}
  - {kind: ServiceAccount, name: kproxy-slots, namespace: kproxy-system}
