{{- define "kproxy.labels" -}}
app.kubernetes.io/part-of: kproxy
{{- end }}

{{/* Makes Helm, Argo CD and Flux leave an object in place. */}}
{{- define "kproxy.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* A tag of digits arrives from a values file as a float, which would print as 2.0260101e+07. */}}
{{- define "kproxy.image" -}}
{{- $tag := .Values.image.tag }}
{{- if kindIs "float64" $tag }}{{ $tag = int64 $tag }}{{ end }}
{{- .Values.image.repository }}
{{- if or $tag (not .Values.image.digest) }}:{{ $tag | default .Chart.AppVersion }}{{ end }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The user's affinity, kept off nodes that are no machines: a DaemonSet's pod would stay Pending there. */}}
{{- define "kproxy.affinity" -}}
{{- $machines := list }}
{{- range $label, $value := dict "eks.amazonaws.com/compute-type" "fargate" "type" "virtual-kubelet" "liqo.io/type" "virtual-node" }}
{{- $machines = append $machines (dict "key" $label "operator" "NotIn" "values" (list $value)) }}
{{- end }}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $machines) }}
{{- end }}
{{- toYaml (merge $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms)))) }}
{{- end }}

{{- define "kproxy.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: kproxy-system
  labels:
    {{- include "kproxy.labels" . | nindent 4 }}
{{- end }}

{{/* Takes name, rules, account and, for a Role rather than a ClusterRole, namespace. */}}
{{- define "kproxy.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- $metadata := set (pick . "name" "namespace") "labels" (include "kproxy.labels" . | fromYaml) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: kproxy-system}
{{- end }}
