# Two commands that would report success and leave kube-proxy running. They guard no privilege, so they fail open.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-mirror-pods
  labels:
    {{- include "kproxy.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kube-system
    objectSelector:
      matchExpressions:
      - {key: kproxy/revision, operator: Exists}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
  - name: mirror
    expression: oldObject.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()
  - name: not-ended
    expression: "!(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'])"
  variables:
  - name: kubernetes
    expression: >-
      'system:nodes' in request.userInfo.groups || request.userInfo.username.matches(
        '^system:(kube-controller-manager|serviceaccount:kube-system:.*-(controller|garbage-collector))$')
  # A kubelet under another name must still tidy up. It deletes at once; kubectl always names a propagation policy.
  - name: kubelet
    expression: >-
      dyn(request.options).?gracePeriodSeconds.orValue(1) == 0 && !dyn(request.options).?propagationPolicy.hasValue()
  validations:
  - expression: variables.kubernetes || variables.kubelet
    reason: Forbidden
    messageExpression: >-
      'this is only the mirror of a static pod, so deleting it would restart nothing. Run `kproxyctl restart --node ' +
      oldObject.spec.nodeName + '`, or `kproxyctl rollout restart` for every node'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-provider-restart
  labels:
    {{- include "kproxy.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kube-system
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [daemonsets]}
  matchConditions:
  - name: held-back
    expression: >-
      object.metadata.?annotations[?'kproxy/before-adopt'].hasValue() && object.spec.updateStrategy.type == 'OnDelete'
  variables:
  - name: stamp
    expression: object.spec.template.?metadata.?annotations[?'kubectl.kubernetes.io/restartedAt']
  validations:
  - expression: >-
      !variables.stamp.hasValue() || oldObject.?status.?desiredNumberScheduled.orValue(0) == 0 ||
      variables.stamp == oldObject.spec.template.?metadata.?annotations[?'kubectl.kubernetes.io/restartedAt']
    message: >-
      this restarts kube-proxy only on the nodes that kproxy has adopted. The DaemonSet is OnDelete since
      `kproxyctl adopt`, so delete its own pods to restart the others
{{- range $name, $action := dict "kproxy-mirror-pods" "Deny" "kproxy-provider-restart" "Warn" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "kproxy.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ $action }}]
{{- end }}
