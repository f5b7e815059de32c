# yaml-language-server: $schema=schema.json
# A development namespace follows each build of main. Its nodes pull through a cache.
version: 1
namespaces: [dev]
mirrors:
  - {prefix: harbor.example.com/ghcr, of: ghcr.io}  # tags are listed at ghcr.io
policies:
  - name: dev
    select: {images: ["harbor.example.com/ghcr/acme/*"]}
    source:
      registry: {scheme: newest, pattern: 'main-[0-9a-f]{7}'}  # the latest by build date
    maintenance: {triggers: [always: {}]}
    verify:
      - cosign: {keyFile: example.pub}
