# yaml-language-server: $schema=schema.json
# Keep the Helm charts of Argo CD's Applications and Flux's HelmReleases current, by commits to Git.
version: 1
git:
  - {name: deploy, url: "https://github.com/acme/deploy.git"}
policies:
  - name: own-charts
    select: {charts: ["shop-*"]}
    source: {registry: {allow: minor}}
    maintenance:
      triggers:
        - window: {days: [sat], start: "02:00", end: "05:00"}
    verify:                         # the chart's own signature, in an OCI registry
      - cosign: {keyFile: example.pub}
    verifyImages:                   # each image that a new version brings
      - cosign: {keyFile: example.pub}
    writeTo: {git: {}}              # without this, the Application or the HelmRelease is patched
  - name: third-party
    select: {charts: ["*"]}
    source: {registry: {allow: patch}}
    minAge: 3d
    maintenance:
      triggers:
        - window: {days: [sat], start: "02:00", end: "05:00"}
    verify:
      - unsigned: {}                # a repository with an index.yaml has no cosign signatures
    verifyImages:
      - unsigned: {}
    writeTo: {git: {}}
    rollout: {approval: true}       # `updater plan` shows what each version changes
