# Argo Rollouts, a database, and a kind of your own. See docs/kinds.md.
version: 1
namespaces: [shop]
kinds:
  - apiVersion: example.com/v1
    kind: Cache
    images: {cache: spec.image}
    pods: "example.com/cache={name}"
    current: status.observedGeneration == metadata.generation && status.phase == 'Ready'
    failed: status.phase == 'Failed'
policies:
  - name: shop
    # A Deployment behind a Rollout's workloadRef or a Flagger Canary is followed through that object.
    # A new major version of the database waits for `updater approve`.
    select: {kinds: [Deployment, Rollout, Cache, Cluster.postgresql.cnpg.io]}
    source: {registry: {allow: major}}
    maintenance:
      triggers:
        - window: {days: [sat], start: "02:00", end: "05:00", timezone: Europe/Berlin}
    verify:
      - cosign: {keyFile: example.pub}
