{{- /*
No policy can refuse its own deletion, and `kubectl delete -k` may delete this one first. With a finalizer, it is
enforced until `kproxyctl uninstall` takes that off.
*/}}
{{- define "kproxy.removal" -}}
name: kproxy-removal
labels:
  {{- include "kproxy.labels" . | nindent 2 }}
annotations:
  {{- include "kproxy.keep" . | nindent 2 }}
finalizers: [kproxy/uninstall]
{{- end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "kproxy.removal" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kproxy-system
    # No resourceNames: the deletion of a collection names no object.
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces, serviceaccounts, configmaps]}
    - {apiGroups: [apps], apiVersions: ["*"], operations: [DELETE], resources: [daemonsets]}
    - {apiGroups: [rbac.authorization.k8s.io], apiVersions: ["*"], operations: [DELETE], resources: [clusterrolebindings]}
  matchConditions:
  - name: needed
    expression: >-
      request.resource.resource + '/' + oldObject.metadata.name in ['namespaces/kproxy-system',
        'serviceaccounts/kube-proxy', 'clusterrolebindings/kproxy-kube-proxy', 'configmaps/kproxy-provider',
        'daemonsets/kproxy-slots']
  validations:
  - expression: oldObject.metadata.?annotations[?'kproxy/allow-deletion'].orValue('') == 'true'
    reason: Forbidden
    message: >-
      every kube-proxy that kproxy runs depends on this. Use `kproxyctl uninstall`, which gives the nodes back first;
      it needs the agents, so install kproxy again if they are gone
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "kproxy.removal" . | nindent 2 }}
spec:
  policyName: kproxy-removal
  validationActions: [Deny]
