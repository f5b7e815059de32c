# yaml-language-server: $schema=schema.json
# Staging takes each release at once. Production takes only what ran well there, behind a canary.
version: 1
namespaces: [staging, production]
policies:
  - name: staging
    select: {namespaces: [staging], images: ["ghcr.io/acme/web"]}
    source: &releases
      registry: {range: "^2.4"}
    maintenance:
      triggers:
        - always: {}
    verify: &built-by-our-workflow
      - keyless:
          issuer: https://token.actions.githubusercontent.com
          identityRegexp: 'https://github\.com/acme/web/\.github/workflows/release\.yml@refs/tags/v.*'
    rollout:
      soak: 30m                     # how long it must stay healthy to count

  - name: production
    select: {namespaces: [production], images: ["ghcr.io/acme/web"]}
    source: *releases
    maintenance:
      triggers:
        # Monday to Thursday, 09:00 to 15:00, while people are there to watch.
        - window: {cron: "0 9 * * 1-4", duration: 6h, timezone: America/New_York}
    verify: *built-by-our-workflow
    rollout:
      after: staging
      canary: {replicas: 1, promote: auto}
      maxConcurrent: 2
