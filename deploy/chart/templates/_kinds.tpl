{{/* The custom kinds that a policy selects, as JSON: for each RESOURCE.GROUP, whether a policy patches it. */}}
{{- define "updater.customKinds" -}}
{{- $declared := include "updater.list" (.Values.config.kinds | default list) | fromJsonArray }}
{{- $shipped := (.Files.Get "files/kinds.yaml" | fromYaml).kinds }}
{{- $found := dict }}
{{- range $policy := include "updater.list" (.Values.config.policies | default list) | fromJsonArray }}
{{- range $word := include "updater.list" (($policy.select).kinds | default list) | fromJsonArray }}
{{- $word = lower $word }}
{{- /* A bare name means Kubernetes' own kind first, then a declared one, then a shipped one. */}}
{{- $isTaken := regexMatch "^((deployment|statefulset|daemonset|cronjob|application|helmrelease)s?|deploy|sts|ds|cj|app|hr)$" $word }}
{{- range concat $declared $shipped }}
{{- $group := splitList "/" (required "a kind needs an apiVersion" .apiVersion) | first }}
{{- $plural := .plural | default (include "updater.plural" (required "a kind needs its name, as `kind`" .kind)) }}
{{- if and (not $isTaken) (has (trimSuffix (print "." $group) $word) (list (lower .kind) $plural)) }}
{{- $isTaken = true }}
{{- $name := print $plural "." $group }}
{{- $_ := set $found $name (or (eq (toString (get $found $name)) "true") (and (ne (toString $policy.mode) "notify") (not $policy.writeTo))) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* The updater has the same rule. */}}
{{- define "updater.plural" -}}
{{- $name := lower . }}
{{- if regexMatch "(s|x|ch|sh)$" $name }}{{ $name }}es
{{- else if regexMatch "[^aeiou]y$" $name }}{{ trimSuffix "y" $name }}ies
{{- else }}{{ $name }}s
{{- end }}
{{- end }}
