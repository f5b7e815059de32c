# yaml-language-server: $schema=schema.json
# Patch releases on Saturday nights, unless a team's UpdatePolicy says otherwise. See docs/teams.md.
version: 1
teamStatus: true
policies:
  - name: teams
    select: {namespaces: ["team-*"]}
    delegate: [source, maintenance, rollout, group, minAge]
    source: {registry: {allow: patch}}
    maintenance:
      triggers:
        - window: {days: [sat], start: "02:00", end: "05:00"}
    verify:
      - cosign: {keyFile: example.pub}
