# The custom kinds that need no declaration. Each has the form of an item of the config's `kinds`.
# A status whose observedGeneration is behind is never asked, so no expression has to check that.
kinds:
  - apiVersion: argoproj.io/v1alpha1
    kind: Rollout
    podTemplate: spec.template
    current: >-
      status.observedGeneration == string(metadata.generation)
      && status.phase == 'Healthy' && status.stableRS == status.currentPodHash
      && (!has(spec.workloadRef)
        || status.workloadObservedGeneration == metadata.annotations['rollout.argoproj.io/workload-generation'])
    failed: status.phase == 'Degraded'
    # Its phase is Progressing while a step's analysis or experiment runs, however long that is meant to take.
    paused: >-
      status.phase == 'Paused'
      || (status.phase == 'Progressing' && (
        has(status.canary.currentExperiment)
        || status.canary.currentStepAnalysisRunStatus.status in ['Pending', 'Running']
        || status.canary.stepPluginStatuses.exists(each, each.phase == 'Running')
        || status.blueGreen.prePromotionAnalysisRunStatus.status in ['Pending', 'Running']
        || status.blueGreen.postPromotionAnalysisRunStatus.status in ['Pending', 'Running']))

  # Its images are in the Deployment or DaemonSet that it names, which is the one to select.
  - apiVersion: flagger.app/v1beta1
    kind: Canary
    current: status.phase in ['Succeeded', 'Initialized']
    failed: status.phase == 'Failed'
    paused: >-
      status.phase in ['Initializing', 'Waiting', 'Progressing', 'WaitingPromotion', 'Promoting', 'Finalising']
      || spec.suspend

  - apiVersion: apps.kruise.io/v1alpha1
    kind: CloneSet
    podTemplate: spec.template
    current: >-
      status.observedGeneration == metadata.generation && status.replicas >= spec.replicas
      && status.?updatedAvailableReplicas.orValue(status.?updatedReadyReplicas.orValue(0)) == status.replicas
    paused: >-
      spec.updateStrategy.paused
      || (!(spec.updateStrategy.partition in [0, '0', '0%'])
        && status.updatedReadyReplicas >= status.expectedUpdatedReplicas
        && status.updatedReadyReplicas < status.replicas)

  - apiVersion: apps.kruise.io/v1beta1
    kind: StatefulSet
    podTemplate: spec.template
    current: >-
      status.observedGeneration == metadata.generation && status.replicas >= spec.replicas
      && status.?updatedAvailableReplicas.orValue(status.?updatedReadyReplicas.orValue(0)) == status.replicas
    paused: >-
      spec.updateStrategy.rollingUpdate.paused
      || (status.?updatedReadyReplicas.orValue(0) < status.replicas
        && (spec.updateStrategy.type == 'OnDelete'
          || status.?updatedReadyReplicas.orValue(0) >= status.replicas - spec.updateStrategy.rollingUpdate.partition))

  - apiVersion: serving.knative.dev/v1
    kind: Service
    podTemplate: spec.template
    pods: serving.knative.dev/service={name}
    current: >-
      status.observedGeneration == metadata.generation
      && status.conditions.exists(each, each.type == 'Ready' && each.status == 'True')
    # Ready is also false for a fault of the route, which is not the image's.
    failed: >-
      status.conditions.exists(each, each.type == 'Ready' && each.status == 'False')
      && !status.conditions.exists(each, each.type == 'ConfigurationsReady' && each.status != 'False')
    paused: status.conditions.exists(each, each.type == 'Ready' && each.reason == 'RolloutInProgress')

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledJob
    podTemplate: spec.jobTargetRef.template
    runsJobs: true
    current: status.conditions.exists(each, each.type == 'Ready' && each.status == 'True')
    paused: status.conditions.exists(each, each.type == 'Paused' && each.status == 'True')

  - apiVersion: postgresql.cnpg.io/v1
    kind: Cluster
    images: {postgres: spec.imageName}
    pods: cnpg.io/cluster={name}
    stateful: true
    current: >-
      status.image == spec.imageName && status.phase == 'Cluster in healthy state'
      && status.readyInstances == status.instances
    failed: >-
      status.image == spec.imageName && status.phase == 'Cluster is unrecoverable and needs manual intervention'
    # A major upgrade is no pause: it keeps its phase if its Job fails.
    paused: >-
      status.phase in ['Waiting for user action', 'Cluster upgrade delayed']
      || metadata.annotations['cnpg.io/hibernation'] == 'on'
      || metadata.annotations['cnpg.io/reconciliationLoop'] == 'disabled'
      || status.conditions.exists(each, each.type == 'cnpg.io/hibernation' && each.status == 'True')

  - apiVersion: monitoring.coreos.com/v1
    kind: Prometheus
    images: {prometheus: spec.image}
    version: spec.version
    pods: app.kubernetes.io/name=prometheus,app.kubernetes.io/instance={name}
    current: &available >-
      ['Available', 'Reconciled'].all(name, status.conditions.exists(each,
        each.type == name && each.status == 'True' && each.observedGeneration == metadata.generation))
    failed: &refused >-
      status.conditions.exists(each,
        each.type == 'Reconciled' && each.status == 'False' && each.observedGeneration == metadata.generation)

  - apiVersion: monitoring.coreos.com/v1
    kind: Alertmanager
    images: {alertmanager: spec.image}
    version: spec.version
    pods: app.kubernetes.io/name=alertmanager,app.kubernetes.io/instance={name}
    current: *available
    failed: *refused
