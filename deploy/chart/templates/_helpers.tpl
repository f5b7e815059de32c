{{- define "updater.name" -}}
{{ .Release.Name }}
{{- end }}

{{- define "updater.instance" -}}
{{ .Values.config.instance | default "updater" }}
{{- end }}

{{/* The updater knows its own workload by the first of these, and never updates it. */}}
{{- define "updater.selector" -}}
app.kubernetes.io/name: kube-image-updater
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "updater.labels" -}}
{{ include "updater.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "updater.metadata" -}}
name: {{ include "updater.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "updater.labels" . | nindent 2 }}
{{- end }}

{{/* A role and its binding. Without a namespace, they are cluster-wide. */}}
{{- define "updater.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s:%s:%s" .root.Release.Namespace .root.Release.Name .purpose | quote }}
{{- range list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "updater.labels" $.root | nindent 4 }}
{{- if eq . $kind }}
rules:
  {{- include (print "updater.rules." $.purpose) $.root | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "updater.name" $.root | quote }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Empty if the namespace is known to be missing. Without a cluster, `lookup` finds not even kube-system. */}}
{{- define "updater.mayExist" -}}
{{- if or (eq .namespace .root.Release.Namespace) (lookup "v1" "Namespace" "" .namespace) (not (lookup "v1" "Namespace" "" "kube-system")) }}true{{ end }}
{{- end }}

{{/* Empty if the policy for requests is left out. An install for some namespaces may lack the right to create one. */}}
{{- define "updater.hasAdmissionPolicy" -}}
{{- $policy := .Values.admissionPolicy }}
{{- $isAvailable := and (not .Values.config.namespaces) (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- $isAuto := eq (toString $policy.enabled) "auto" }}
{{- if $isAuto | ternary (or $isAvailable $policy.approveGroups $policy.forceGroups) $policy.enabled }}true{{ end }}
{{- end }}

{{/* CEL: two maps differ only in some keys. Takes the name of the variable that holds them, and then those keys. */}}
{{- define "updater.sameBut" -}}
{{- $pair := print "variables." (first .) -}}
{{ $pair }}.all(side, side.all(key, key in {{ rest . | compact | toJson }} || {{ $pair }}[0][?key] == {{ $pair }}[1][?key]))
{{- end }}
