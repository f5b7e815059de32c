# The whole config, as docs/reference.md describes it. With no policy, the updater changes nothing.
# Helm reads this before the updater does, so put quotes round versions: "1.10".
config:
  version: 1
  policies: []

# Files beside the config, by name: public keys, CA certificates, trusted roots.
files: {}
# Secrets whose keys also appear beside the config, for tokenFile and sshKeyFile.
secretFiles: []
# A Secret of type kubernetes.io/dockerconfigjson, with the updater's own registry credentials.
dockerConfigSecret: ""

# Room for the shallow copies of the config's Git repositories.
gitCacheSize: 1Gi
# As in a pod's spec: for urlEnv and the proxy variables.
env: []
envFrom: []

# The default is the image that `make image` builds. None is published.
image:
  repository: kube-image-updater
  tag: "" # the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 1
podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

# For 10,000 workloads. Git and cloud logins may take more than the request; see docs/performance.md.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  # Up to two renders by helm or kustomize, of 384 MiB each, run beside the daemon.
  limits: {memory: 1Gi}

rbac:
  # If given, the only Secrets that it may read: pull secrets and schedules.
  secretNames: []
  # Where it may ask Argo CD and Flux to look at a new commit, and set an Application's chart version. "" grants nothing.
  # An admission policy confines these rights; see docs/security.md. So nothing is granted before Kubernetes 1.30,
  # nor if the cluster lacks the namespace or the tool's API.
  argocdNamespace: argocd
  fluxNamespace: flux-system
  # For charts in private repositories. It lets the updater read every Secret in argocdNamespace.
  readArgocdLogins: false
  # Lets Kubernetes' own roles view, edit and admin read or write UpdatePolicies.
  # With config.namespaces, only if a policy delegates.
  aggregateRoles: true
# Ties the name in each request to the user who sends it. Needs Kubernetes 1.30.
admissionPolicy:
  # auto: if config.namespaces is not set and the cluster can, or if one of the lists below is given.
  enabled: auto
  # If given, only members of these groups may run `updater approve`, and `updater now --force`.
  approveGroups: []
  forceGroups: []

serviceAccount:
  # For a cloud's workload identity.
  annotations: {}

# For the listener of config.server.
service:
  enabled: false
  type: ClusterIP
  port: 8081
  annotations: {}
networkPolicy:
  enabled: false
  # Who may reach that listener, as a NetworkPolicy's peers. If empty, nobody.
  from: []
  # Who may reach the metrics. If empty, anyone.
  metricsFrom: []

monitoring:
  # These two need the Prometheus operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}

# No user is fixed, so that OpenShift can choose one. Elsewhere it is the image's, 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
