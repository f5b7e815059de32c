# The names of the custom kinds that need no declaration. A test compares them with the updater's own.
kinds:
  - {apiVersion: argoproj.io/v1alpha1, kind: Rollout}
  - {apiVersion: apps.kruise.io/v1alpha1, kind: CloneSet}
  - {apiVersion: apps.kruise.io/v1beta1, kind: StatefulSet}
  - {apiVersion: serving.knative.dev/v1, kind: Service}
  - {apiVersion: keda.sh/v1alpha1, kind: ScaledJob}
  - {apiVersion: postgresql.cnpg.io/v1, kind: Cluster}
  - {apiVersion: monitoring.coreos.com/v1, kind: Prometheus}
  - {apiVersion: monitoring.coreos.com/v1, kind: Alertmanager}
