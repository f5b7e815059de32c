# Made from the config's models by `make schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: updatepolicies.kube-image-updater.io}
spec:
  group: kube-image-updater.io
  scope: Namespaced
  names: {kind: UpdatePolicy, plural: updatepolicies, singular: updatepolicy}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Workloads, type: integer, jsonPath: .status.workloads}
    - {name: Waiting, type: integer, jsonPath: .status.waiting}
    - {name: Problems, type: integer, jsonPath: .status.problems}
    - {name: Next Window, type: string, jsonPath: .status.nextWindow}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
    schema:
      openAPIV3Schema:
        type: object
        description: Refines, for workloads of its own namespace, what a policy of kube-image-updater's config delegates.
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 63}
          spec:
            description: What is left out stays as the parent policy has it. A key that isn't delegated holds the workloads.
            properties:
              select:
                description: Workloads of this namespace that a delegating policy owns. Every field that is given must match.
                minProperties: 1
                properties:
                  kinds:
                    description: Such as Deployment, DaemonSet, CronJob or a custom kind.
                    items: {type: string, maxLength: 1000}
                    type: array
                    maxItems: 50
                  names:
                    description: Globs of workloads' names.
                    items: {type: string, maxLength: 1000}
                    type: array
                    maxItems: 50
                  labels:
                    description: The workload's labels, as a map or as kubectl's selector, such as tier=web,env!=dev.
                    x-kubernetes-preserve-unknown-fields: true
                    additionalProperties: {type: string, maxLength: 1000}
                    maxLength: 1000
                    maxProperties: 50
                  containers:
                    description: Globs of containers' names. Init containers count.
                    items: {type: string, maxLength: 1000}
                    type: array
                    maxItems: 50
                  images:
                    description: Globs of the repositories that containers run, as written or in full.
                    items: {type: string, maxLength: 1000}
                    type: array
                    maxItems: 50
                  tags:
                    description: Globs of the tags that containers run.
                    items: {type: string, maxLength: 1000}
                    type: array
                    maxItems: 50
                  charts:
                    description: Globs of charts' names. It selects Applications and HelmReleases, and no container.
                    items: {type: string, maxLength: 1000}
                    type: array
                    maxItems: 50
                type: object
              source:
                description: Where new versions come from.
                properties:
                  registry:
                    description: The newest registry tag with the same format and variant as the running tag.
                    properties:
                      allow:
                        description: The largest step from the running version. The default is minor.
                        enum: [patch, minor, major]
                        type: string
                      range: {description: 'Only versions in this range, such as ~1.4.', type: string, maxLength: 1000}
                      pattern: {description: 'Only tags that this regular expression matches whole. Its groups, if it has any, order them.', type: string, maxLength: 1000}
                      prerelease: {description: Also take versions such as 1.5.0-rc.1., type: boolean}
                      scheme:
                        description: auto follows the running tag's form, semver is strict, and newest goes by build date. The default is auto.
                        enum: [auto, semver, newest]
                        type: string
                      allowDowngrade: {description: Also take a release that is older than the one that runs., type: boolean}
                    type: object
                  static:
                    description: One fixed version.
                    properties:
                      version: {description: Such as 1.4.2., type: string, maxLength: 1000}
                      allowDowngrade: {description: Also take a release that is older than the one that runs., type: boolean}
                    required: [version]
                    type: object
                  digest:
                    description: Stay on the tag, and follow its digest.
                    properties:
                      allowDowngrade: {description: Also take a release that is older than the one that runs., type: boolean}
                    type: object
                type: object
                x-kubernetes-validations:
                - {message: 'give exactly one of registry, static, digest', rule: '(has(self.registry) ? 1 : 0) + (has(self.static) ? 1 : 0) + (has(self.digest) ? 1 : 0) == 1'}
              minAge:
                description: How long a release must have been known before it is deployed, such as 3d.
                pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ms|us|\xB5s|ns|d|h|m|s))+)$"
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - {rule: type(self) == string || self == 0, message: 'needs a unit, such as 30s or 5m'}
              maintenance:
                description: When workloads may be changed. The administrator's freezes still hold.
                properties:
                  triggers:
                    description: Maintenance is open while any of them is. They replace the parent policy's.
                    items:
                      description: When maintenance is open.
                      properties:
                        onError:
                          description: With open, a trigger that can't be evaluated counts as open. The default is closed.
                          enum: [closed, open]
                          type: string
                        window:
                          description: Open from `start` to `end` on `days`, or for `duration` after each firing of `cron`.
                          properties:
                            onError:
                              description: With open, a trigger that can't be evaluated counts as open. The default is closed.
                              enum: [closed, open]
                              type: string
                            days:
                              description: Such as sat, mon-fri or Friday. The default is every day.
                              items: {type: string, maxLength: 1000}
                              type: array
                              maxItems: 50
                            start: {description: 'Such as 22:00.', pattern: '^([01]?[0-9]|2[0-4])(:[0-5][0-9]){1,2}$', type: string, maxLength: 1000}
                            end: {description: 'Such as 05:00. A time before the start is on the next day.', pattern: '^([01]?[0-9]|2[0-4])(:[0-5][0-9]){1,2}$', type: string, maxLength: 1000}
                            cron: {description: 'When it opens, in cron''s five fields.', type: string, maxLength: 1000}
                            duration:
                              description: How long it then stays open.
                              pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ms|us|\xB5s|ns|d|h|m|s))+)$"
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - {rule: type(self) == string || self == 0, message: 'needs a unit, such as 30s or 5m'}
                            timezone: {description: Such as Europe/Berlin. The default is UTC., type: string, maxLength: 1000}
                          type: object
                          x-kubernetes-validations:
                          - {message: 'give either start and end, with optional days, or cron and duration', rule: 'has(self.cron) ? has(self.duration) && !has(self.start) && !has(self.end) && !has(self.days)
                              : has(self.start) && has(self.end) && !has(self.duration)'}
                        unhealthy:
                          description: Open once a pod stays unready, or the workload stays without pods.
                          properties:
                            onError:
                              description: With open, a trigger that can't be evaluated counts as open. The default is closed.
                              enum: [closed, open]
                              type: string
                            for:
                              description: For how long. The default is 5m.
                              pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ms|us|\xB5s|ns|d|h|m|s))+)$"
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - {rule: type(self) == string || self == 0, message: 'needs a unit, such as 30s or 5m'}
                          type: object
                        schedule:
                          description: Open in the windows that an object in the workload's namespace lists.
                          properties:
                            onError:
                              description: With open, a trigger that can't be evaluated counts as open. The default is closed.
                              enum: [closed, open]
                              type: string
                            configMap: {description: 'The ConfigMap that has them. {name} is the workload''s.', pattern: '^(([-.a-z0-9]|\{name\})+)$', type: string, maxLength: 1000}
                            key: {description: The key in it. The default is agent-maintenance-schedule., minLength: 1, type: string, maxLength: 1000}
                          type: object
                          x-kubernetes-validations:
                          - {message: give exactly one of configMap, rule: '(has(self.configMap) ? 1 : 0) == 1'}
                        always:
                          description: Always open.
                          properties:
                            onError:
                              description: With open, a trigger that can't be evaluated counts as open. The default is closed.
                              enum: [closed, open]
                              type: string
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - {message: 'give exactly one of window, unhealthy, schedule, always', rule: '(has(self.window) ? 1 : 0) + (has(self.unhealthy) ? 1 : 0) + (has(self.schedule) ? 1 : 0) + (has(self.always)
                          ? 1 : 0) == 1'}
                    type: array
                    maxItems: 10
                  freezes:
                    description: Maintenance is closed during each, whatever the triggers say.
                    items:
                      description: A period in which maintenance is closed, even if a trigger is open.
                      properties:
                        from: {description: 'Such as 2026-12-20 or 2026-12-20T18:00.', type: string, maxLength: 1000}
                        to: {description: 'A date, which is included, or a time, which is not.', type: string, maxLength: 1000}
                        timezone: {description: Such as Europe/Berlin. The default is UTC., type: string, maxLength: 1000}
                        reason: {description: It appears in the records., type: string, maxLength: 1000}
                        allowCritical: {description: A critical trigger still opens maintenance., type: boolean}
                      required: [from, to]
                      type: object
                    type: array
                    maxItems: 10
                type: object
              group:
                description: The workloads of a namespace that have the same value for the label `by` move together.
                properties:
                  by: {description: A label's key., pattern: '^(([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9][-\w.]*)$', type: string, maxLength: 1000}
                  order:
                    description: Globs of names. Each step starts when the one before it has rolled out.
                    items: {type: string, maxLength: 1000}
                    type: array
                    maxItems: 50
                required: [by]
                type: object
              rollout:
                description: Each key replaces the parent's, whose after, approval, before, rollback, checks and maxConcurrent still hold.
                properties:
                  timeout:
                    description: How long a rollout may go without progress.
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ms|us|\xB5s|ns|d|h|m|s))+)$"
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - {rule: type(self) == string || self == 0, message: 'needs a unit, such as 30s or 5m'}
                  soak:
                    description: How long the new pods must stay healthy.
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ms|us|\xB5s|ns|d|h|m|s))+)$"
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - {rule: type(self) == string || self == 0, message: 'needs a unit, such as 30s or 5m'}
                  rollback:
                    description: 'Whether a failed release goes back: true, false or auto. auto keeps one that may have changed data.'
                    enum: [auto, true, false]
                    x-kubernetes-preserve-unknown-fields: true
                  maxConcurrent: {description: 'How many rollouts may be in flight: a number, or unlimited.', x-kubernetes-int-or-string: true, minimum: 1, pattern: ^unlimited$}
                  canary:
                    description: Updates a few pods first, and the rest once those are healthy.
                    properties:
                      replicas: {description: How many pods. The default is 1., minimum: 1, type: integer}
                      promote:
                        description: With manual, the rest waits for `updater approve`. The default is auto.
                        enum: [auto, manual]
                        type: string
                    type: object
                  approval: {description: Each update waits for `updater approve`., type: boolean}
                  after: {type: string, description: The name of a policy under which a release must pass first., maxLength: 1000}
                  maxRestarts: {description: How many restarts of a new container fail the release., minimum: 1, type: integer}
                  onRedeploy:
                    description: What follows when a deploy tool undoes an update.
                    enum: [hold, reapply]
                    type: string
                  before:
                    description: Jobs that must succeed before the update is written, in order.
                    items:
                      description: A Job that must succeed before the update is written, such as a backup or a migration.
                      properties:
                        name: {description: It appears in the records., pattern: '^([A-Za-z0-9][-. \w]{0,62})$', type: string, maxLength: 1000}
                        job:
                          description: A Job that is made from a CronJob in the workload's namespace. `{name}` is the workload's.
                          properties:
                            cronJob: {description: The CronJob's name. It may be suspended., pattern: '^((?:[-.a-z0-9]|\{name\}){1,52})$', type: string, maxLength: 1000}
                            timeout:
                              description: How long the Job may take. The default is its activeDeadlineSeconds, or 30m.
                              pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ms|us|\xB5s|ns|d|h|m|s))+)$"
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - {rule: type(self) == string || self == 0, message: 'needs a unit, such as 30s or 5m'}
                            useRelease: {description: The Job's containers that use a repository which is being updated get the new image., type: boolean}
                            optional: {description: A workload without that CronJob skips the step., type: boolean}
                          required: [cronJob]
                          type: object
                      required: [name, job]
                      type: object
                    type: array
                    maxItems: 10
                  checks:
                    description: Queries, requests and Jobs that must pass during the soak.
                    items:
                      description: A metric, a request or a Job that must pass during the soak.
                      properties:
                        name: {description: It appears in the records., pattern: '^([A-Za-z0-9][-. \w]{0,62})$', type: string, maxLength: 1000}
                        http:
                          description: A GET request. `{namespace}` and `{name}` are the workload's.
                          properties:
                            url: {description: 'Such as http://{name}.{namespace}:8080/ready. An UpdatePolicy can name only a Service of its namespace.', type: string, maxLength: 1000}
                            status: {description: Any other is a breach. The default is 200., maximum: 599, minimum: 200, type: integer}
                            contains: {description: Text that the body must have., minLength: 1, type: string, maxLength: 1000}
                            headers:
                              additionalProperties: {minLength: 1, type: string, maxLength: 1000}
                              description: More headers for the request.
                              type: object
                              maxProperties: 50
                          required: [url]
                          type: object
                        job:
                          description: A Job that is made from a CronJob in the workload's namespace. `{name}` is the workload's.
                          properties:
                            cronJob: {description: The CronJob's name. It may be suspended., pattern: '^((?:[-.a-z0-9]|\{name\}){1,52})$', type: string, maxLength: 1000}
                            timeout:
                              description: How long the Job may take. The default is its activeDeadlineSeconds, or 30m.
                              pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ms|us|\xB5s|ns|d|h|m|s))+)$"
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - {rule: type(self) == string || self == 0, message: 'needs a unit, such as 30s or 5m'}
                            useRelease: {description: The Job's containers that use a repository which is being updated get the new image., type: boolean}
                            optional: {description: A workload without that CronJob skips the step., type: boolean}
                          required: [cronJob]
                          type: object
                        every:
                          description: How often to ask. The default is 30s.
                          pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ms|us|\xB5s|ns|d|h|m|s))+)$"
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - {rule: type(self) == string || self == 0, message: 'needs a unit, such as 30s or 5m'}
                        failures: {description: 'How many breaches in a row fail the rollout. The default is 2, and 1 for a Job.', minimum: 1, type: integer}
                        noData:
                          description: What a missing answer counts as. The default is wait.
                          enum: [wait, pass, fail]
                          type: string
                      required: [name]
                      type: object
                      x-kubernetes-validations:
                      - {message: 'give exactly one of http, job', rule: '(has(self.http) ? 1 : 0) + (has(self.job) ? 1 : 0) == 1'}
                    type: array
                    maxItems: 10
                type: object
            required: [select]
            type: object
          status:
            type: object
            description: What the updater has made of it.
            properties:
              observedGeneration: {type: integer, description: The generation that the updater has read.}
              conditions:
                type: array
                description: Ready says whether it is in force.
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string, description: Ready.}
                    status: {type: string, description: True or False.}
                    reason: {type: string, description: 'Accepted, Invalid, NotDelegated or NoWorkloads.'}
                    message: {type: string, description: The reason in words.}
                    observedGeneration: {type: integer, description: The generation that it is about.}
                    lastTransitionTime: {type: string, description: When the status last changed., format: date-time}
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
              workloads: {type: integer, description: 'How many it owns, or holds while it is invalid.'}
              waiting: {type: integer, description: How many of them have an update that waits.}
              problems: {type: integer, description: How many of them `updater status` shows as a problem.}
              nextWindow: {type: string, description: 'When maintenance next opens, or the word open. Absent if that isn''t known.'}
              install: {type: string, description: The namespace and the instance of the updater that wrote this.}
            default: {observedGeneration: -1}
