# Rendered from deploy/chart by `make manifests`. Set the image and the config, then apply it.
apiVersion: v1
kind: Namespace
metadata:
  name: updater
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: kube-image-updater/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "kube-image-updater"
  namespace: "updater"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
---
# Source: kube-image-updater/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "kube-image-updater"
  namespace: "updater"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
data:
  config.yaml: |
    policies: []
    version: 1

---
# Source: kube-image-updater/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "updater:kube-image-updater:workloads"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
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
  # To follow a Deployment whose pods Argo Rollouts or Flagger runs, and a Rollout in a chart.
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, list]
  - apiGroups: [flagger.app]
    resources: [canaries]
    verbs: [get, list]
  # Pull secrets and schedules, by name only.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # An account's pull secrets, a schedule, and whether a canary can share a volume.
  - apiGroups: [""]
    resources: [serviceaccounts, configmaps, persistentvolumeclaims]
    verbs: [get]
  # Only an Event says why a StatefulSet or a DaemonSet can't create a pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  # To know which platforms an image must have.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
# Source: kube-image-updater/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "updater:kube-image-updater:workloads"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "updater:kube-image-updater:workloads"}
subjects:
  - kind: ServiceAccount
    name: "kube-image-updater"
    namespace: "updater"

---
# Source: kube-image-updater/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "updater:kube-image-updater:state"
  namespace: "updater"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, create]
  # The ledger alone, so that it can't rewrite its own config.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, patch]
    resourceNames: ["updater-workloads-0","updater-workloads-1","updater-workloads-2","updater-workloads-3","updater-workloads-4","updater-workloads-5","updater-workloads-6","updater-workloads-7","updater-workloads-8","updater-workloads-9","updater-workloads-10","updater-workloads-11","updater-workloads-12","updater-workloads-13","updater-workloads-14","updater-workloads-15","updater-workloads-16","updater-workloads-17","updater-workloads-18","updater-workloads-19","updater-workloads-20","updater-workloads-21","updater-workloads-22","updater-workloads-23","updater-workloads-24","updater-workloads-25","updater-workloads-26","updater-workloads-27","updater-workloads-28","updater-workloads-29","updater-workloads-30","updater-workloads-31","updater-workloads-32","updater-workloads-33","updater-workloads-34","updater-workloads-35","updater-workloads-36","updater-workloads-37","updater-workloads-38","updater-workloads-39","updater-workloads-40","updater-workloads-41","updater-workloads-42","updater-workloads-43","updater-workloads-44","updater-workloads-45","updater-workloads-46","updater-workloads-47","updater-workloads-48","updater-workloads-49","updater-workloads-50","updater-workloads-51","updater-workloads-52","updater-workloads-53","updater-workloads-54","updater-workloads-55","updater-workloads-56","updater-workloads-57","updater-workloads-58","updater-workloads-59","updater-workloads-60","updater-workloads-61","updater-workloads-62","updater-workloads-63","updater-releases-0","updater-releases-1","updater-releases-2","updater-releases-3","updater-releases-4","updater-releases-5","updater-releases-6","updater-releases-7"]
  # Pauses and blocks. It notes on that ConfigMap which it has reported, and with an Event.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [watch, patch]
    resourceNames: ["updater-controls"]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, patch]
    resourceNames: ["updater", "updater-heartbeat"]
---
# Source: kube-image-updater/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "updater:kube-image-updater:state"
  namespace: "updater"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "updater:kube-image-updater:state"}
subjects:
  - kind: ServiceAccount
    name: "kube-image-updater"
    namespace: "updater"
---
# Source: kube-image-updater/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "kube-image-updater"
  namespace: "updater"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-image-updater
      app.kubernetes.io/instance: "kube-image-updater"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: kube-image-updater
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: kube-image-updater
        app.kubernetes.io/version: 0.3.0
      annotations:
        # The rest of the config is reloaded; a new instance needs new pods.
        image-updater/instance: "updater"
    spec:
      serviceAccountName: "kube-image-updater"
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: updater
          image: "kube-image-updater:0.3.0"
          imagePullPolicy: IfNotPresent
          args: [run, --config, /etc/updater/config.yaml, --listen, ":8080", --leader-elect, --admission-policy]
          ports:
            - {name: http, containerPort: 8080}
          env:
            - {name: DOCKER_CONFIG, value: /etc/updater/docker}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 192Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/updater, readOnly: true}
            - {name: cache, mountPath: /tmp}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: {name: "kube-image-updater"}
        # For Sigstore's trusted root, and a shallow copy of each Git repository.
        - name: cache
          emptyDir: {sizeLimit: 16Mi}

---
# Source: kube-image-updater/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "updater.kube-image-updater.requests"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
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
---
# Source: kube-image-updater/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "updater.kube-image-updater.controls"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "updater"}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [configmaps]
        resourceNames: ["updater-controls"]
  # The daemon writes other people's again if they are deleted.
  matchConditions:
    - name: not-the-daemon
      expression: request.userInfo.username != "system:serviceaccount:updater:kube-image-updater"
  validations:
    - expression: >-
        object.?data.orValue({}).all(key, (oldObject != null && oldObject.?data.orValue({})[?key].orValue("") == object.data[key]) ||
          object.data[key].endsWith(',"by":' + strings.quote(request.userInfo.username) + '}'))
      message: a pause or a block must name the user who sends it; use the updater command
      reason: Forbidden
---
# Source: kube-image-updater/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "updater.kube-image-updater.requests"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: "updater.kube-image-updater.requests"
  validationActions: [Deny]
---
# Source: kube-image-updater/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "updater.kube-image-updater.controls"
  labels:
    app.kubernetes.io/name: kube-image-updater
    app.kubernetes.io/instance: "kube-image-updater"
    app.kubernetes.io/version: "0.3.0"
    app.kubernetes.io/managed-by: Helm
spec:
  policyName: "updater.kube-image-updater.controls"
  validationActions: [Deny]
