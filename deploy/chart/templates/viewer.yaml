{{- with .Values.viewer.subjects }}
{{- $subjects := . }}
{{- $name := printf "%s-viewer" (include "allocwatch.name" $) }}
{{- /* The ClusterRole finds the nodes, and where a pod runs or ran. The Role reaches the agents. */}}
{{- range $kind := list "ClusterRole" "Role" }}
{{- $metadata := include (ternary "allocwatch.metadata" "allocwatch.clusterMetadata" (eq $kind "Role")) (list $ dict) | fromYaml }}
{{- $metadata = set $metadata "name" $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- if eq $kind "ClusterRole" }}
  - apiGroups: [""]
    resources: [nodes, pods, events]
    verbs: [list]
  {{- else }}
  # kubectl reads a pod before it forwards a port. `nodes` reads /metrics through the proxy.
  - apiGroups: [""]
    resources: [pods, pods/proxy]
    verbs: [get]
  # An agent gives samples only to its own loopback. A WebSocket is opened with get.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}
