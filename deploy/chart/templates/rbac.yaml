apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "updater.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- include "updater.grant" (dict "root" . "purpose" "state" "namespace" .Release.Namespace) }}
{{- if or .Values.config.policies (not .Values.config.aliases) }}
{{- range include "updater.list" (.Values.config.namespaces | default list) | fromJsonArray | uniq | default (list "") }}
{{- include "updater.grant" (dict "root" $ "purpose" "workloads" "namespace" .) }}
{{- end }}
{{- end }}
{{- if or (include "updater.writesToGit" .) (include "updater.selectsCharts" .) }}
{{- include "updater.grant" (dict "root" . "purpose" "gitops" "namespace" "") }}
{{- end }}
{{- if and .Values.rbac.readArgocdLogins .Values.rbac.argocdNamespace }}
{{- include "updater.grant" (dict "root" . "purpose" "argocd-logins" "namespace" .Values.rbac.argocdNamespace) }}
{{- end }}

{{- $withAliases := list }}
{{- range include "updater.list" (.Values.config.aliases | default list) | fromJsonArray }}
{{- $withAliases = append $withAliases (required "an alias needs a namespace" .namespace) }}
{{- end }}
{{- range uniq $withAliases }}
{{- include "updater.grant" (dict "root" $ "purpose" "aliases" "namespace" .) }}
{{- end }}
