apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "allocwatch.metadata" (list . dict) | nindent 2 }}
  {{- with (.Values.serviceAccount | default dict).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
