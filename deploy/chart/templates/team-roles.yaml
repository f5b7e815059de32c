{{- /* An install for some namespaces may lack the right to create a ClusterRole. */}}
{{- if and .Values.rbac.aggregateRoles (or (not .Values.config.namespaces) (include "updater.delegated" .)) }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "get, list, watch, create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s:%s" $.Release.Namespace $.Release.Name $role | quote }}
  labels:
    {{- include "updater.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [kube-image-updater.io]
    resources: [updatepolicies]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
