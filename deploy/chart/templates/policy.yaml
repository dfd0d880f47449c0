# RBAC cannot tell one node's agent from another's. These policies do, by the node that the caller's token names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-agent-leases
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  failurePolicy: Fail
  matchConstraints:
    # Every kubelet renews a Lease; only ours need a look.
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kproxy-system
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [leases]
  matchConditions:
  - name: agent
    expression: request.userInfo.username == 'system:serviceaccount:kproxy-system:kproxy-agent'
  variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  - name: own
    expression: >-
      object.metadata.name == 'node-' + (size(variables.node) > 248
        ? variables.node.substring(0, 248).find('^.*[a-z0-9]') : variables.node)
  - name: ledger
    expression: object.metadata.name == 'rollout'
  - name: before
    expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
  - name: after
    expression: object.metadata.?annotations.orValue({})
  validations:
  - expression: variables.node != ''
    reason: Forbidden
    message: the agent's token must name its node
  - expression: variables.own || variables.ledger || oldObject != null
    reason: Forbidden
    message: an agent may create only its own node's Lease and the rollout Lease
  - expression: >-
      variables.own || variables.ledger || oldObject == null || (
        object.metadata.name.startsWith('node-') &&
        object.?spec == oldObject.?spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        variables.after.all(key, key == 'kproxy/grant' || key in variables.before) &&
        variables.before.all(key, key == 'kproxy/grant' || variables.after[?key] == variables.before[?key]))
    reason: Forbidden
    message: in another node's Lease an agent may change only the annotation kproxy/grant
  # Readers take a report's node from the owner, and a finalizer would keep a report after its Node has gone.
  - expression: >-
      !(variables.own || variables.ledger) || (
        object.metadata.?ownerReferences.orValue([]).all(owner,
          variables.own && owner.kind == 'Node' && owner.name == variables.node) &&
        object.metadata.?finalizers.orValue([]).all(finalizer,
          oldObject != null && finalizer in oldObject.metadata.?finalizers.orValue([])))
    reason: Forbidden
    message: an agent may add no finalizer to a Lease, and no owner but its own Node to its own Lease
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-agent-tokens
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kproxy-system
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [serviceaccounts/token]
  matchConditions:
  - name: agent
    expression: request.userInfo.username == 'system:serviceaccount:kproxy-system:kproxy-agent'
  variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  validations:
  - expression: >-
      variables.node != '' && request.name == 'kube-proxy' &&
      object.spec.?boundObjectRef.?kind.orValue('') == 'Node' &&
      object.spec.?boundObjectRef.?name.orValue('') == variables.node
    reason: Forbidden
    message: an agent may request only kube-proxy's token, bound to its own Node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-agent-nodes
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    # A write to the status can change the metadata too.
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
  - name: agent
    expression: request.userInfo.username == 'system:serviceaccount:kproxy-system:kproxy-agent'
  variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  # Each part is compared key by key, so that a field of a later Kubernetes is closed too.
  - name: changed
    expression: >-
      [
        {'part': dyn('metadata'), 'old': dyn(oldObject.metadata), 'new': dyn(object.metadata)},
        {'part': dyn('labels'), 'old': dyn(oldObject.metadata).?labels.orValue({}), 'new': dyn(object.metadata).?labels.orValue({})},
        {'part': dyn('spec'), 'old': dyn(oldObject).?spec.orValue({}), 'new': dyn(object).?spec.orValue({})},
        {'part': dyn('status'), 'old': dyn(oldObject).?status.orValue({}), 'new': dyn(object).?status.orValue({})}
      ].map(it,
        it.old.filter(key, !(key in it.new)).map(key, it.part + '.' + key) +
        it.new.filter(key, !(key in it.old) || it.old[key] != it.new[key]).map(key, it.part + '.' + key))
  - name: launcher
    expression: object.metadata.?labels[?'kproxy/launcher']
  - name: managed
    expression: object.metadata.?labels[?'kproxy/managed']
  validations:
  - expression: object.metadata.name == variables.node
    reason: Forbidden
    message: an agent may change only its own Node
  - expression: >-
      variables.changed.all(fields, fields.all(field, field in [
        'metadata.managedFields', 'metadata.labels', 'labels.kproxy/launcher', 'labels.kproxy/managed',
        'spec.taints', 'status.conditions']))
    reason: Forbidden
    message: of its Node an agent may change only kproxy's labels, taint and condition
  - expression: >-
      variables.launcher == oldObject.metadata.?labels[?'kproxy/launcher'] || variables.launcher.orValue('slots') == 'slots'
    reason: Forbidden
    message: an agent may set the label kproxy/launcher only to slots
  - expression: >-
      variables.managed == oldObject.metadata.?labels[?'kproxy/managed'] || !variables.managed.hasValue() ||
        variables.managed.value() == 'true' && !object.metadata.?annotations[?'kproxy/released'].hasValue()
    reason: Forbidden
    message: an agent may set the label kproxy/managed only to true, and not on a Node that was released
  - expression: >-
      object.?spec.?taints.orValue([]).all(taint, taint in oldObject.?spec.?taints.orValue([])) &&
      oldObject.?spec.?taints.orValue([]).all(taint,
        taint.key == 'kproxy/not-ready' || taint in object.?spec.?taints.orValue([]))
    reason: Forbidden
    message: an agent may add no taint, and remove only kproxy/not-ready
  - expression: >-
      object.?status.?conditions.orValue([]).filter(condition, condition.type != 'KubeProxyReady') ==
      oldObject.?status.?conditions.orValue([]).filter(condition, condition.type != 'KubeProxyReady')
    reason: Forbidden
    message: an agent may write only the condition KubeProxyReady
---
# Nor can RBAC confine writes to the names with one prefix.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-admission-history
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kproxy-system
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE, DELETE]
      resources: [configmaps]
  matchConditions:
  - name: webhook
    expression: request.userInfo.username == 'system:serviceaccount:kproxy-system:kproxy-admission'
  validations:
  - expression: "(object == null ? oldObject : object).metadata.name.startsWith('kproxy-history-')"
    reason: Forbidden
    message: the webhook's pod may write only the history of the overrides
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-admission-twins
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kube-system
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
  - name: webhook
    expression: request.userInfo.username == 'system:serviceaccount:kproxy-system:kproxy-admission'
  validations:
  - expression: >-
      oldObject.metadata.?labels[?'kproxy/revision'].hasValue() && object.spec == oldObject.spec &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      [
        [oldObject.metadata.?labels.orValue({}), object.metadata.?labels.orValue({})],
        [oldObject.metadata.?annotations.orValue({}), object.metadata.?annotations.orValue({})]
      ].all(pair, size(pair[0]) == size(pair[1]) && pair[0].all(key, key in pair[1] &&
        (pair[1][key] == pair[0][key] || pair[1][key] == pair[0][key] + '.twin' || pair[1][key] + '.twin' == pair[0][key])))
    reason: Forbidden
    message: the webhook's pod may only mark a kube-proxy pod of kproxy's as a twin, or unmark it
---
# With OnDelete, `kubectl rollout restart` would report success and do nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-slots-restart
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kproxy-system
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [daemonsets], resourceNames: [kproxy-slots]}
  validations:
  - expression: "!object.spec.template.metadata.?annotations[?'kubectl.kubernetes.io/restartedAt'].hasValue()"
    reason: Forbidden
    message: this would restart nothing. Use `kproxyctl rollout restart`, which goes in waves
{{- range list "kproxy-slots-restart" "kproxy-agent-leases" "kproxy-agent-tokens" "kproxy-agent-nodes" "kproxy-admission-history" "kproxy-admission-twins" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
