# yaml-language-server: $schema=schema.json
# The usual job: signed minor releases reach one namespace on weekend nights.
version: 1
namespaces: [shop]                  # so Roles are enough, and no ClusterRole is needed
policies:
  - name: shop
    select:
      images: ["ghcr.io/acme/*"]
      tags: ["!latest"]
    source:
      registry: {allow: minor}
    minAge: 24h                     # leaves time to withdraw a bad release
    maintenance:
      triggers:                     # any one opens maintenance
        - window: {days: [fri, sat], start: "22:00", end: "04:00", timezone: Europe/Berlin}
        - unhealthy: {for: 10m}     # a broken workload needn't wait for the weekend
      freezes:
        - {from: 2026-12-20, to: 2027-01-02, timezone: Europe/Berlin, reason: holidays}
    verify:
      # Nobody holds the private half of this key. Put your own cosign.pub in its place.
      - cosign: {keyFile: example.pub}
