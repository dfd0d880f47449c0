{{ include "kproxy.serviceAccount" "kproxy-agent" }}
---
{{ include "kproxy.grant" (dict "account" "kproxy-agent" "name" "kproxy-agent" "rules" `
# Its own Node. RBAC cannot say "its own".
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
# An admission policy confines this to its own Node, and there to kproxy's labels, taint and condition.
- {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
# Only the kubelet's metrics show that k3s has started its own kube-proxy beside ours.
- {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
# The provider's kube-proxy. OpenShift's is in a namespace that other clusters lack, so a Role would not install.
- {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch]}
# Whether Antrea or Cilium replaces kube-proxy. Either may be in any namespace.
- {apiGroups: [""], resources: [configmaps], resourceNames: [antrea-config, cilium-config], verbs: [get]}
- {nonResourceURLs: [/version], verbs: [get]}
`) }}
---
{{ include "kproxy.grant" (dict "account" "kproxy-agent" "name" "kproxy-agent" "namespace" "kube-system" "rules" `
# The provider's configuration, whose name differs between providers and may hold a hash.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
`) }}
---
{{ include "kproxy.grant" (dict "account" "kproxy-agent" "name" "kproxy-agent" "namespace" "kproxy-system" "rules" `
# The overrides, their history, and a retired provider.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
# images.pullSecrets.
- {apiGroups: [""], resources: [secrets], verbs: [get]}
# An admission policy confines these two to the agent's own node.
- {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [kube-proxy], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch]}
`) }}
---
{{ include "kproxy.grant" (dict "account" "kproxy-agent" "name" "kproxy-agent" "namespace" "default" "rules" `
# Events on a Node belong in this namespace.
- {apiGroups: [""], resources: [events], verbs: [create]}
# The other API servers, for a node whose kubelet knows only its own.
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
`) }}
