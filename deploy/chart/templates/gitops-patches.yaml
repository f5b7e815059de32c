{{- /* Whoever may patch these objects can deploy anything, so each Role comes with a policy that confines it. */}}
{{- $has := .Capabilities.APIVersions }}
{{- $patchesCharts := include "updater.patchesCharts" . }}
{{- if and (or (include "updater.writesToGit" .) $patchesCharts) ($has.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- $namespaces := dict }}
{{- if and ($has.Has "argoproj.io/v1alpha1/Application") (not .Values.config.argocd) }}
{{- $_ := set $namespaces "argocd" .Values.rbac.argocdNamespace }}
{{- end }}
{{- if and (include "updater.writesToGit" .) ($has.Has "source.toolkit.fluxcd.io/v1/GitRepository") }}
{{- $_ := set $namespaces "flux" .Values.rbac.fluxNamespace }}
{{- end }}
{{- range $tool, $namespace := $namespaces }}
{{- if and $namespace (include "updater.mayExist" (dict "root" $ "namespace" $namespace)) }}
{{- $name := printf "%s.%s.%s" $.Release.Namespace $.Release.Name $tool | quote }}
{{- $isArgoCD := eq $tool "argocd" }}
{{- $setsVersions := and $isArgoCD (ne $patchesCharts "") }}
{{- $annotation := $isArgoCD | ternary "argocd.argoproj.io/refresh" "reconcile.fluxcd.io/requestedAt" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "updater.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  # In every namespace, so that it also confines a Role that you add.
  matchConstraints:
    resourceRules:
      {{- range include (print "updater.rules." $tool) $ | fromYamlArray }}
      - apiGroups: {{ toJson .apiGroups }}
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: {{ toJson .resources }}
      {{- end }}
  matchConditions:
    - name: is-the-updater
      expression: request.userInfo.username == "system:serviceaccount:{{ $.Release.Namespace }}:{{ include "updater.name" $ }}"
  # Each is a pair: before and after. With `dyn`, an object that has a schema can be read as a map.
  variables:
    - name: objects
      expression: "[dyn(oldObject), dyn(object)]"
    - name: metadata
      expression: variables.objects.map(each, each.metadata)
    - name: annotations
      expression: variables.metadata.map(each, each.?annotations.orValue({}))
    {{- if $isArgoCD }}
    - name: status
      expression: variables.objects.map(each, each.?status.orValue({}))
    - name: operationState
      expression: variables.status.map(each, each.?operationState.orValue({}))
    {{- end }}
    {{- if $setsVersions }}
    - name: spec
      expression: variables.objects.map(each, each.?spec.orValue({}))
    - name: sources
      expression: variables.spec.map(each, [each.?source.orValue({})] + each.?sources.orValue([]))
    {{- end }}
  validations:
    {{- if $setsVersions }}
    # Before Kubernetes 1.33, CEL has no loop over a list's positions.
    - expression: >-
        {{ include "updater.sameBut" (list "spec" "source" "sources") }} &&
        (variables.sources[0] == variables.sources[1] ||
          variables.sources[0].size() == variables.sources[1].size() && variables.sources[0].size() <= 32 &&
          {{ until 32 | toJson }}.filter(at, at < variables.sources[0].size())
            .map(at, [variables.sources[0][at], variables.sources[1][at]])
            .all(pair, pair[0] == pair[1] ||
              (pair[0].?chart.orValue("") != "" || pair[0].?repoURL.orValue("").startsWith("oci://")) &&
              pair.all(side, side.all(key, key == "targetRevision" || pair[0][?key] == pair[1][?key]))))
      message: the image updater may change a spec only in a chart's version
      reason: Forbidden
    {{- end }}
    - expression: >-
        {{ include "updater.sameBut" (list "objects" "metadata" ($isArgoCD | ternary "status" "") ($setsVersions | ternary "spec" "")) }} &&
        {{ include "updater.sameBut" (list "metadata" "annotations" "generation" "managedFields" "resourceVersion") }} &&
        {{ include "updater.sameBut" (list "annotations" $annotation) }}
      message: the image updater may change only the annotation {{ $annotation }}{{ if $isArgoCD }}, and the phase of a sync{{ end }}
      reason: Forbidden
    - expression: >-
        variables.annotations[0][?{{ quote $annotation }}] == variables.annotations[1][?{{ quote $annotation }}] ||
        {{- if $isArgoCD }}
        variables.annotations[1][?{{ quote $annotation }}].orValue("") == "normal"
        {{- else }}
        {{ quote $annotation }} in variables.annotations[1]
        {{- end }}
      message: the image updater may only set {{ $annotation }}{{ if $isArgoCD }} to normal{{ end }}
      reason: Forbidden
    {{- if $isArgoCD }}
    - expression: >-
        {{ include "updater.sameBut" (list "status" "operationState") }} &&
        {{ include "updater.sameBut" (list "operationState" "phase") }} &&
        (variables.operationState[0].?phase == variables.operationState[1].?phase ||
          variables.operationState.map(each, each.?phase.orValue("")) == ["Running", "Terminating"] &&
          variables.operationState[0].?operation.?initiatedBy.?automated.orValue(false) == true)
      message: the image updater may change a status only to terminate an automated sync that is running
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "updater.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- include "updater.grant" (dict "root" $ "purpose" $tool "namespace" $namespace) }}
{{- end }}
{{- end }}
{{- end }}
