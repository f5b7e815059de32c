# A team's policy under config/teams.yaml: minor releases on working days, with a canary and a check.
apiVersion: kube-image-updater.io/v1alpha1
kind: UpdatePolicy
metadata: {name: web, namespace: team-a}
spec:
  select: {names: [web]}
  source: {registry: {allow: minor}}
  minAge: 1d
  maintenance:
    triggers:
      - window: {days: [mon-thu], start: "10:00", end: "15:00", timezone: Europe/Berlin}
  rollout:
    canary: {replicas: 1}
    checks:
      - name: ready
        http: {url: "http://{name}.{namespace}:8080/ready"}
