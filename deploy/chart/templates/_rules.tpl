{{- define "updater.rules.workloads" -}}
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [get, list, watch, patch]
- apiGroups: [batch]
  resources: [cronjobs]
  verbs: [get, list, watch, patch]
# A Deployment's canary is a second Deployment.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [create, delete]
# To judge a rollout, and to free a stuck StatefulSet.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, delete]
# To judge a CronJob whose Jobs overlap, and Argo CD's hooks.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list]
{{- if include "updater.runsJobs" . }}
# For `rollout.before` and `job` checks.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create]
{{- end }}
# Also if nothing is delegated, so that a team's UpdatePolicy can say that.
- apiGroups: [kube-image-updater.io]
  resources: [updatepolicies]
  verbs: [list, watch]
- apiGroups: [kube-image-updater.io]
  resources: [updatepolicies/status]
  verbs: [patch]
{{- if include "updater.delegated" . | contains "rollout" }}
# For the `http` checks of UpdatePolicies.
- apiGroups: [""]
  resources: [services]
  verbs: [get]
{{- end }}
# To follow a Deployment whose pods Argo Rollouts or Flagger runs, and a Rollout in a chart.
- apiGroups: [argoproj.io]
  resources: [rollouts]
  verbs: [get, list]
- apiGroups: [flagger.app]
  resources: [canaries]
  verbs: [get, list]
{{- range $name, $isPatched := include "updater.customKinds" . | fromJson }}
- apiGroups: [{{ (splitn "." 2 $name)._1 | quote }}]
  resources: [{{ (splitn "." 2 $name)._0 | quote }}]
  verbs: [get, list, watch{{ if $isPatched }}, patch{{ end }}]
{{- end }}
{{- if include "updater.selectsCharts" . }}
# What deploys the charts that a policy selects.
- apiGroups: [argoproj.io]
  resources: [applications]
  verbs: [get, list, watch]
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [get, list, watch]
{{- end }}
# Pull secrets and schedules, by name only.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
  {{- with .Values.rbac.secretNames }}
  resourceNames: {{ toJson . }}
  {{- end }}
# An account's pull secrets, a schedule, and whether a canary can share a volume.
- apiGroups: [""]
  resources: [serviceaccounts, configmaps, persistentvolumeclaims]
  verbs: [get]
# Only an Event says why a StatefulSet or a DaemonSet can't create a pod.
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
{{- if has (.Values.config.teamStatus | toString | lower) (list "true" "yes" "on") }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [patch]
  resourceNames: [{{ printf "%s-team-status" (include "updater.instance" .) | quote }}]
{{- end }}
{{- if not .Values.config.namespaces }}
# To know which platforms an image must have.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
{{- end }}
{{- end }}

{{- define "updater.rules.state" -}}
{{- $instance := include "updater.instance" . }}
{{- $ledger := list }}
{{- range until 64 }}{{ $ledger = append $ledger (printf "%s-workloads-%d" $instance .) }}{{ end }}
{{- range until 8 }}{{ $ledger = append $ledger (printf "%s-releases-%d" $instance .) }}{{ end -}}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, create]
# The ledger alone, so that it can't rewrite its own config.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, patch]
  resourceNames: {{ toJson $ledger }}
# Pauses and blocks. It notes on that ConfigMap which it has reported, and with an Event.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [watch, patch]
  resourceNames: [{{ printf "%s-controls" $instance | quote }}]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- if (.Values.config.server).hookTokenFile }}
# A standby passes hooks on to the leader through this one.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [watch, patch]
  resourceNames: [{{ printf "%s-hooks" $instance | quote }}]
{{- end }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, patch]
  resourceNames: [{{ quote $instance }}, {{ printf "%s-heartbeat" $instance | quote }}]
{{- end }}

{{- define "updater.rules.gitops" -}}
# To trace a workload to its place in Git, and to follow a commit into the cluster.
- apiGroups: [argoproj.io]
  resources: [applications]
  verbs: [get, list]
- apiGroups: [argoproj.io]
  resources: [appprojects]
  verbs: [get]
- apiGroups: [kustomize.toolkit.fluxcd.io]
  resources: [kustomizations]
  verbs: [get, list]
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [get, list]
- apiGroups: [source.toolkit.fluxcd.io]
  resources: [gitrepositories]
  verbs: [get, list]
- apiGroups: [source.toolkit.fluxcd.io]
  resources: [helmrepositories, ocirepositories, helmcharts]
  verbs: [get]
{{- end }}

{{- define "updater.rules.argocd" -}}
# To ask for a refresh, to terminate an automated sync, or to set a chart's version. An admission policy allows nothing else.
- apiGroups: [argoproj.io]
  resources: [applications]
  verbs: [patch]
{{- end }}

{{- define "updater.rules.flux" -}}
# To ask for a reconciliation. An admission policy allows nothing else.
- apiGroups: [source.toolkit.fluxcd.io]
  resources: [gitrepositories]
  verbs: [patch]
- apiGroups: [kustomize.toolkit.fluxcd.io]
  resources: [kustomizations]
  verbs: [patch]
{{- end }}

{{- define "updater.rules.flux-charts" -}}
# To set a chart's version. An admission policy allows nothing else.
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [patch]
- apiGroups: [source.toolkit.fluxcd.io]
  resources: [ocirepositories]
  verbs: [patch]
{{- end }}

{{- define "updater.rules.argocd-logins" -}}
# Argo CD's logins to chart repositories are found by a label, and RBAC can't be kept to one.
- apiGroups: [""]
  resources: [secrets]
  verbs: [list]
{{- end }}

{{- define "updater.selectsCharts" -}}
{{- range include "updater.list" (.Values.config.policies | default list) | fromJsonArray }}
{{- if (.select).charts }}true{{ end }}
{{- end }}
{{- end }}

{{- define "updater.patchesCharts" -}}
{{- range include "updater.list" (.Values.config.policies | default list) | fromJsonArray }}
{{- if and (.select).charts (not .writeTo) (ne (toString .mode) "notify") }}true{{ end }}
{{- end }}
{{- end }}

{{- define "updater.runsJobs" -}}
{{- range include "updater.list" (.Values.config.policies | default list) | fromJsonArray }}
{{- if ne (toString .mode) "notify" }}
{{- if toString .delegate | contains "rollout" }}true{{ end }}
{{- range list (.rollout).before (.rollout).checks }}
{{- range include "updater.list" (. | default list) | fromJsonArray }}
{{- if .job }}true{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The keys that any policy delegates, as text. */}}
{{- define "updater.delegated" -}}
{{- range include "updater.list" (.Values.config.policies | default list) | fromJsonArray }}
{{- with .delegate }}{{ . }}{{ end }}
{{- end }}
{{- end }}

{{- define "updater.writesToGit" -}}
{{- range include "updater.list" (.Values.config.policies | default list) | fromJsonArray }}
{{- if .writeTo }}true{{ end }}
{{- end }}
{{- end }}

{{- define "updater.rules.aliases" -}}
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch, create]
- apiGroups: [""]
  resources: [services]
  verbs: [patch]
  resourceNames:
    {{- range .Values.config.aliases | include "updater.list" | fromJsonArray }}
    - {{ quote .name }}
    {{- end }}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{/* The config takes a single value where a list is expected. */}}
{{- define "updater.list" -}}
{{ kindIs "slice" . | ternary . (list . | compact) | toJson }}
{{- end }}
