# yaml-language-server: $schema=schema.json
# A backup and a migration before each update, and a smoke test after it. Each Job is made from a CronJob.
version: 1
namespaces: [shop]
policies:
  - name: shop
    select: {images: ["ghcr.io/acme/*"]}
    source: {registry: {allow: minor}}
    maintenance:
      triggers:
        - window: {days: [sat], start: "02:00", end: "05:00", timezone: Europe/Berlin}
    verify:
      # Nobody holds the private half of this key. Put your own cosign.pub in its place.
      - cosign: {keyFile: example.pub}
    rollout:
      before:
        - name: backup
          job: {cronJob: "{name}-backup", timeout: 30m}
        - name: migrate               # on the new image, where the workload has such a CronJob
          job: {cronJob: "{name}-migrate", useRelease: true, optional: true}
      checks:
        - name: smoke
          job: {cronJob: "{name}-smoke"}
        - name: home
          http: {url: "http://{name}.{namespace}:8080/ready"}
          every: 10s
