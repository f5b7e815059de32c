{{- /* Whoever may patch a HelmRelease can deploy anything, so the right comes with a policy that confines it. */}}
{{- $has := .Capabilities.APIVersions }}
{{- $canConfine := $has.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- if and (include "updater.patchesCharts" .) $canConfine ($has.Has "helm.toolkit.fluxcd.io/v2/HelmRelease") }}
{{- $name := printf "%s.%s.flux-charts" .Release.Namespace .Release.Name | quote }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "updater.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range include "updater.rules.flux-charts" . | fromYamlArray }}
      - {apiGroups: {{ toJson .apiGroups }}, apiVersions: ["*"], operations: [UPDATE], resources: {{ toJson .resources }}}
      {{- end }}
  matchConditions:
    - name: is-the-updater
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "updater.name" . }}"
  # Each is a pair: before and after.
  variables:
    - {name: objects, expression: "[dyn(oldObject), dyn(object)]"}
    - {name: metadata, expression: "variables.objects.map(each, each.metadata)"}
    - {name: spec, expression: "variables.objects.map(each, each.?spec.orValue({}))"}
    - {name: ref, expression: "variables.spec.map(each, each.?ref.orValue({}))"}
    - {name: chart, expression: "variables.spec.map(each, each.?chart.orValue({}))"}
    - {name: chartSpec, expression: "variables.chart.map(each, each.?spec.orValue({}))"}
  validations:
    - expression: >-
        {{ include "updater.sameBut" (list "objects" "metadata" "spec") }} &&
        {{ include "updater.sameBut" (list "metadata" "generation" "managedFields" "resourceVersion") }} &&
        {{ include "updater.sameBut" (list "spec" "ref" "chart") }} &&
        {{ include "updater.sameBut" (list "ref" "tag" "digest") }} &&
        {{ include "updater.sameBut" (list "chart" "spec") }} &&
        {{ include "updater.sameBut" (list "chartSpec" "version") }}
      message: the image updater may change only a chart's version
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "updater.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- range include "updater.list" (.Values.config.namespaces | default list) | fromJsonArray | uniq | default (list "") }}
{{- include "updater.grant" (dict "root" $ "purpose" "flux-charts" "namespace" .) }}
{{- end }}
{{- end }}
