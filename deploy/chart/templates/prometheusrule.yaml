{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $choices := $values.alerts | default dict }}
{{- $chained := list "AllocwatchMemoryRunningOut" "AllocwatchNodeOOM" "AllocwatchNodeSilentWhileFilling" }}
{{- $groups := list }}
{{- $known := list }}
{{- $file := regexReplaceAll `\bcluster\b` (.Files.Get "files/alerts.yaml") $values.clusterLabel }}
{{- range $group := (fromYaml $file).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- $choice := dict }}
    {{- with $rule.alert }}
      {{- $known = append $known . }}
      {{- $choice = get $choices . | default dict }}
      {{- $labels := merge dict ($choice.labels | default dict) ($values.alertLabels | default dict) }}
      {{- if and (hasKey $labels "severity") (has . $chained) }}
        {{- fail (printf "The severity of %s cannot be set: %s read each other's, so that one leak is one page. Switch it off, or add another label." . (join ", " $chained)) }}
      {{- end }}
      {{- $_ := set $rule "labels" (merge $labels $rule.labels) }}
      {{- with $choice.for }}{{ $_ := set $rule "for" . }}{{ end }}
      {{- with $values.runbookUrl }}
        {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
      {{- end }}
    {{- end }}
    {{- if dig "enabled" true $choice }}{{ $rules = append $rules $rule }}{{ end }}
  {{- end }}
  {{- $groups = append $groups (set $group "rules" $rules) }}
{{- end }}
{{- range $name := keys $choices }}
  {{- if not (has $name $known) }}
    {{- fail (printf "prometheusRule.alerts.%s: there is no such alert. There are %s." $name (uniq $known | join ", ")) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "allocwatch.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
