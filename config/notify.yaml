# yaml-language-server: $schema=schema.json
# A first run: report what could be updated across the cluster, and change nothing.
version: 1
interval: 1h
policies:
  - name: survey
    mode: notify                    # needs no maintenance; each finding is a WouldUpdate record
    select:
      kinds: [Deployment, StatefulSet, DaemonSet, CronJob]
    source:
      registry: {allow: major}
    verify:
      - unsigned: {}                # looks for no signature
