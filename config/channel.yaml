# yaml-language-server: $schema=schema.json
# An agent in a customer's cluster: the vendor names the version, and the customer the hours.
version: 1
namespaces: [agent]
policies:
  - name: agent
    select:
      names: ["agent*"]
      containers: [agent]           # a channel speaks of one program, so say which container
    source:
      channel: {url: "https://updates.example.com/v1/stable"}
    baseImage: registry.example.com/acme/agent
    maintenance:
      triggers:
        # Windows that the agent itself writes into a Secret.
        - schedule: {secret: "{name}-shared-state", key: agent-maintenance-schedule}
        # A security fix goes in at once.
        - critical: {url: "https://updates.example.com/v1/stable"}
        - unhealthy: {for: 5m}
    verify:
      - cosign:
          keyFile: example.pub      # put the vendor's key in its place
          annotations: {version: "{tag}"}   # refuses an old image under a new tag
