# Generated from deploy/chart by 'make manifests'. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: kproxy-system
  labels:
    app.kubernetes.io/part-of: kproxy
    pod-security.kubernetes.io/enforce: privileged
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
---
# GKE admits a critical pod outside kube-system only under a quota. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: kproxy-node-pods
  namespace: kproxy-system
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kproxy-admission
  namespace: kproxy-system
  labels:
    app.kubernetes.io/part-of: kproxy
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-proxy
  namespace: kproxy-system
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kproxy-agent
  namespace: kproxy-system
  labels:
    app.kubernetes.io/part-of: kproxy
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: kproxy-system
  name: kproxy-slots
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-admission
rules:
  # To publish the certificate that it makes.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [kproxy-admission]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-agent
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-admission
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kproxy-admission}
subjects:
  - {kind: ServiceAccount, name: kproxy-admission, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kproxy-kube-proxy
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects:
  - {kind: ServiceAccount, name: kube-proxy, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kproxy-agent}
subjects:
  - {kind: ServiceAccount, name: kproxy-agent, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-admission
  namespace: kproxy-system
rules:
  # To watch the overrides and keep their history. An admission policy confines the writes to that.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  # The nodes' reports tell how each rollout ended.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  # OpenShift's leave to run as the user that the pod names.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [nonroot-v2], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-admission
  namespace: kube-system
rules:
  # To hide a node's second kube-proxy pod from Prometheus. An admission policy confines the writes to that.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
---
# OpenShift admits a pod only under a SecurityContextConstraints that its account may use.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kproxy-node-pods
  namespace: kproxy-system
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-agent
  namespace: kube-system
rules:
  # The provider's configuration, whose name differs between providers and may hold a hash.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-agent
  namespace: kproxy-system
rules:
  # The overrides, their history, and a retired provider.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  # images.pullSecrets.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  # An admission policy confines these two to the agent's own node.
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [kube-proxy], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-agent
  namespace: default
rules:
  # Events on a Node belong in this namespace.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # The other API servers, for a node whose kubelet knows only its own.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kproxy-system
  name: kproxy-slots
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
rules:
  # The policy below confines the patches.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-admission
  namespace: kproxy-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-admission}
subjects:
  - {kind: ServiceAccount, name: kproxy-admission, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-admission
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-admission}
subjects:
  - {kind: ServiceAccount, name: kproxy-admission, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kproxy-node-pods
  namespace: kproxy-system
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-node-pods}
subjects:
  - {kind: ServiceAccount, name: kproxy-agent, namespace: kproxy-system}
  - {kind: ServiceAccount, name: kproxy-slots, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-agent
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-agent}
subjects:
  - {kind: ServiceAccount, name: kproxy-agent, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-agent
  namespace: kproxy-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-agent}
subjects:
  - {kind: ServiceAccount, name: kproxy-agent, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: kproxy
  name: kproxy-agent
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-agent}
subjects:
  - {kind: ServiceAccount, name: kproxy-agent, namespace: kproxy-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kproxy-system
  name: kproxy-slots
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-slots}
subjects:
  - {kind: ServiceAccount, name: kproxy-agent, namespace: kproxy-system}
  - {kind: ServiceAccount, name: kproxy-slots, namespace: kproxy-system}
---
apiVersion: v1
kind: Service
metadata:
  name: kproxy-admission
  namespace: kproxy-system
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  selector:
    app.kubernetes.io/name: kproxy-admission
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kproxy-agent
  namespace: kproxy-system
  labels:
    app.kubernetes.io/name: kproxy-agent
    app.kubernetes.io/part-of: kproxy
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kproxy-agent
  updateStrategy:
    type: RollingUpdate
    # No surge: a second agent would need a free pod slot, and the first one's host port.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kproxy-agent
        app.kubernetes.io/part-of: kproxy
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
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: liqo.io/type
                operator: NotIn
                values:
                - virtual-node
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "localhost/kproxy:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/kproxy-agent]
          args:
            - "--token-lifetime=8760h"
            - "--http-address=127.0.0.1:10289"
            - "--log-format=text"
            - "--log-level=info"
          # So that `kproxyctl nodes` can say why it exits.
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - {name: http, containerPort: 10289}
          # Both probes concern the agent alone: a broken kube-proxy must not get it killed.
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: http, path: /livez}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: http, path: /readyz}
            timeoutSeconds: 10
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 24Mi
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
            - {name: host-etc, mountPath: /host/etc, readOnly: false}
            - {name: host-var, mountPath: /host/var, readOnly: false, mountPropagation: HostToContainer}
            - {name: host-run, mountPath: /host/run, readOnly: true, mountPropagation: HostToContainer}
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
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: kproxy-system
  name: kproxy-slots
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kproxy-slots
  # The agent sets each pod's images in place, and an upgrade of kproxy restarts no kube-proxy.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kproxy-slots
        k8s-app: kube-proxy
        app.kubernetes.io/part-of: kproxy
    spec:
      serviceAccountName: kproxy-slots
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      # A node's agent sets this label when it needs the pod.
      nodeSelector: {kproxy/launcher: slots}
      tolerations:
        - operator: Exists
      initContainers:
        # Brings the slots' program, and gives a new pod its predecessor's images, also with no agent on the node.
        - name: restore
          image: "localhost/kproxy:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/kproxy-agent, restore-slots, --pod=$(POD), --programs=/kproxy]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: KPROXY_SLOT_IMAGE_a
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['kproxy/slot-a']"}}
            - name: KPROXY_SLOT_IMAGE_b
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['kproxy/slot-b']"}}
          securityContext:
            runAsUser: 0
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: programs, mountPath: /kproxy}
            - {name: state, mountPath: /var/lib/kproxy, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      containers:
        - name: a
          # Until it is given one of kube-proxy.
          image: "localhost/kproxy:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/kproxy/kproxy-gate, --slot, a]
          env:
            - name: KPROXY_SLOT_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['kproxy/slot-a']"}}
          # The one at work has the whole pod's share.
          resources:
            requests: {cpu: 50m}
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: programs, mountPath: /kproxy, readOnly: true}
            - {name: state, mountPath: /var/lib/kproxy, readOnly: true}
            - {name: gates, mountPath: /run/kproxy/gates}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: lib-modules, mountPath: /lib/modules, readOnly: true}
        - name: b
          # Until it is given one of kube-proxy.
          image: "localhost/kproxy:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/kproxy/kproxy-gate, --slot, b]
          env:
            - name: KPROXY_SLOT_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['kproxy/slot-b']"}}
          # The one at work has the whole pod's share.
          resources:
            requests: {cpu: 50m}
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: programs, mountPath: /kproxy, readOnly: true}
            - {name: state, mountPath: /var/lib/kproxy, readOnly: true}
            - {name: gates, mountPath: /run/kproxy/gates}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: lib-modules, mountPath: /lib/modules, readOnly: true}
      volumes:
        - {name: programs, emptyDir: {}}
        - {name: state, hostPath: {path: /var/lib/kproxy, type: DirectoryOrCreate}}
        - {name: gates, hostPath: {path: /run/kproxy/gates, type: DirectoryOrCreate}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        - {name: lib-modules, hostPath: {path: /lib/modules}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kproxy-admission
  namespace: kproxy-system
  labels:
    app.kubernetes.io/name: kproxy-admission
    app.kubernetes.io/part-of: kproxy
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
        app.kubernetes.io/part-of: kproxy
    spec:
      serviceAccountName: kproxy-admission
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      # Whoever has root on this pod's node can write the history.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
      containers:
        - name: admission
          image: "localhost/kproxy:0.1.0"
          imagePullPolicy: IfNotPresent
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
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 24Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kproxy-admission
  labels:
    app.kubernetes.io/part-of: kproxy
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
---
# Two commands that would report success and leave kube-proxy running. They guard no privilege, so they fail open.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-mirror-pods
  labels:
    app.kubernetes.io/part-of: kproxy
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
    app.kubernetes.io/part-of: kproxy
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
---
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-removal
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers: [kproxy/uninstall]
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
kind: ValidatingAdmissionPolicy
metadata:
  name: kproxy-slots
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kproxy-system
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
  - name: node
    expression: >-
      request.userInfo.username in ['system:serviceaccount:kproxy-system:kproxy-agent',
        'system:serviceaccount:kproxy-system:kproxy-slots']
  variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  - name: before
    expression: oldObject.metadata.?annotations.orValue({})
  - name: after
    expression: object.metadata.?annotations.orValue({})
  validations:
  - expression: >-
      variables.node != '' && oldObject.spec.?nodeName.orValue('') == variables.node &&
      oldObject.spec.?serviceAccountName.orValue('') == 'kproxy-slots'
    reason: Forbidden
    message: a node may change no pod but that of its own slots
  - expression: >-
      object.metadata.?labels == oldObject.metadata.?labels &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      object.spec.?initContainers == oldObject.spec.?initContainers &&
      object.spec.?tolerations == oldObject.spec.?tolerations &&
      object.spec.?activeDeadlineSeconds == oldObject.spec.?activeDeadlineSeconds &&
      variables.after.all(key, key.startsWith('kproxy/slot-') || key in variables.before) &&
      variables.before.all(key, key.startsWith('kproxy/slot-') || variables.after[?key] == variables.before[?key])
    reason: Forbidden
    message: a node may change only its slots' images
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-mirror-pods
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: kproxy-mirror-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-provider-restart
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: kproxy-provider-restart
  validationActions: [Warn]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-slots-restart
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: kproxy-slots-restart
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-agent-leases
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: kproxy-agent-leases
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-agent-tokens
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: kproxy-agent-tokens
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-agent-nodes
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: kproxy-agent-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-admission-history
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: kproxy-admission-history
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-admission-twins
  labels:
    app.kubernetes.io/part-of: kproxy
spec:
  policyName: kproxy-admission-twins
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-removal
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers: [kproxy/uninstall]
spec:
  policyName: kproxy-removal
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kproxy-slots
  labels:
    app.kubernetes.io/part-of: kproxy
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: kproxy-slots
  validationActions: [Deny]
