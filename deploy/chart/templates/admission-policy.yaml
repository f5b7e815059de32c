{{- if include "updater.hasAdmissionPolicy" . }}
{{- $namespaces := include "updater.list" (.Values.config.namespaces | default list) | fromJsonArray }}
{{- $prefix := printf "%s.%s" .Release.Namespace .Release.Name }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ printf "%s.requests" $prefix | quote }}
  labels:
    {{- include "updater.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- with $namespaces }}
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
    {{- end }}
    resourceRules:
      # A write to the status may change annotations too.
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [deployments, deployments/status, statefulsets, statefulsets/status, daemonsets, daemonsets/status]
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [cronjobs, cronjobs/status]
      {{- if include "updater.selectsCharts" . }}
      - apiGroups: [argoproj.io, helm.toolkit.fluxcd.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [applications, helmreleases, helmreleases/status]
      {{- end }}
      {{- range $name, $_ := include "updater.customKinds" . | fromJson }}
      {{- $parts := splitn "." 2 $name }}
      - apiGroups: [{{ quote $parts._1 }}]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [{{ quote $parts._0 }}, {{ print $parts._0 "/status" | quote }}]
      {{- end }}
  # A request names the workload's UID, so none can be valid when a workload is created.
  matchConditions:
    - name: has-a-request
      expression: object.metadata.?annotations.orValue({}).exists(key, key.startsWith("image-updater/"))
  variables:
    - name: texts
      expression: object.metadata.annotations
    - name: changed
      expression: >-
        ["now", "approve", "retry", "rollback"].map(verb, "image-updater/" + verb).filter(key,
          key in variables.texts && variables.texts[key] != oldObject.metadata.?annotations.orValue({})[?key].orValue(""))
    # `kubectl rollout undo` restores a Deployment's template together with its annotations. The daemon takes
    # nothing on trust from a request that names an earlier generation, so anyone may bring one back.
    - name: isUndo
      expression: request.kind.group == "apps" && request.kind.kind == "Deployment" && object.spec.template != oldObject.spec.template
    - name: sent
      expression: >-
        variables.changed.filter(key, !variables.isUndo || variables.texts[key].findAll('"generation":[0-9]{1,18}').exists(
          found, int(found.substring(13)) >= object.metadata.generation))
  validations:
    - expression: >-
        variables.sent.all(key, variables.texts[key].endsWith(',"by":' + strings.quote(request.userInfo.username) + '}'))
      message: a request to the image updater must name the user who sends it; use the updater command
      reason: Forbidden
    {{- with .Values.admissionPolicy.approveGroups }}
    - expression: >-
        !("image-updater/approve" in variables.sent) || request.userInfo.groups.exists(group, group in {{ toJson . }})
      message: {{ printf "only these groups may approve an update: %s" (join ", " .) | quote }}
      reason: Forbidden
    {{- end }}
    {{- with .Values.admissionPolicy.forceGroups }}
    # A JSON \u escape could hide the key "force".
    - expression: >-
        !("image-updater/now" in variables.sent) || !variables.texts["image-updater/now"].matches(r'[{,]\s*"force"|\\u') ||
        request.userInfo.groups.exists(group, group in {{ toJson . }})
      message: {{ printf "only these groups may use --force: %s" (join ", " .) | quote }}
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ printf "%s.controls" $prefix | quote }}
  labels:
    {{- include "updater.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [configmaps]
        resourceNames: [{{ printf "%s-controls" (include "updater.instance" .) | quote }}]
  # The daemon writes other people's again if they are deleted.
  matchConditions:
    - name: not-the-daemon
      expression: request.userInfo.username != {{ printf "system:serviceaccount:%s:%s" .Release.Namespace (include "updater.name" .) | quote }}
  validations:
    - expression: >-
        object.?data.orValue({}).all(key, (oldObject != null && oldObject.?data.orValue({})[?key].orValue("") == object.data[key]) ||
          object.data[key].endsWith(',"by":' + strings.quote(request.userInfo.username) + '}'))
      message: a pause or a block must name the user who sends it; use the updater command
      reason: Forbidden
{{- range list "requests" "controls" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ printf "%s.%s" $prefix . | quote }}
  labels:
    {{- include "updater.labels" $ | nindent 4 }}
spec:
  policyName: {{ printf "%s.%s" $prefix . | quote }}
  validationActions: [Deny]
{{- end }}
{{- end }}
