{{- /*
kube-proxy's pod on nodes that cannot use static pods. Like those, it must outlive the chart, so all of this is kept.
*/}}
{{- define "kproxy.slots" -}}
name: kproxy-slots
labels:
  {{- include "kproxy.labels" . | nindent 2 }}
annotations:
  {{- include "kproxy.keep" . | nindent 2 }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: kproxy-system
  {{- include "kproxy.slots" . | nindent 2 }}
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
        {{- include "kproxy.labels" . | nindent 8 }}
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
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      initContainers:
        # Brings the slots' program, and gives a new pod its predecessor's images, also with no agent on the node.
        - name: restore
          image: {{ include "kproxy.image" . | quote }}
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/kproxy-agent, restore-slots, --pod=$(POD), --programs=/kproxy]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- range $slot := list "a" "b" }}
            - name: KPROXY_SLOT_IMAGE_{{ $slot }}
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['kproxy/slot-{{ $slot }}']"}}
            {{- end }}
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
        {{- range $slot := list "a" "b" }}
        - name: {{ $slot }}
          # Until it is given one of kube-proxy.
          image: {{ include "kproxy.image" $ | quote }}
          imagePullPolicy: IfNotPresent
          command: [/kproxy/kproxy-gate, --slot, {{ $slot }}]
          env:
            - name: KPROXY_SLOT_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['kproxy/slot-{{ $slot }}']"}}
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
        {{- end }}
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
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: kproxy-system
  {{- include "kproxy.slots" . | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kproxy-system
  {{- include "kproxy.slots" . | nindent 2 }}
rules:
  # The policy below confines the patches.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kproxy-system
  {{- include "kproxy.slots" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kproxy-slots}
subjects:
  - {kind: ServiceAccount, name: kproxy-agent, namespace: kproxy-system}
  - {kind: ServiceAccount, name: kproxy-slots, namespace: kproxy-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "kproxy.slots" . | nindent 2 }}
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
  {{- include "kproxy.slots" . | nindent 2 }}
spec:
  policyName: kproxy-slots
  validationActions: [Deny]
