# Generated from crds/src by `make generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: profilingpolicies.podpmu.io
spec:
  group: podpmu.io
  names:
    categories:
    - podpmu
    kind: ProfilingPolicy
    plural: profilingpolicies
    singular: profilingpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.measuredContainers
      name: Measured
      type: integer
    - jsonPath: .status.matchedContainers
      name: Matched
      type: integer
    - jsonPath: .status.series
      name: Series
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Chooses pods of its own namespace, and what to measure in them.
        properties:
          spec:
            default: {}
            description: >-
              What to measure in the pods of this namespace. An empty spec counts the sets os
              and ipc.
            properties:
              containers:
                description: >-
                  Containers to measure, by name. The default is all of them, init containers
                  included.
                items:
                  maxLength: 63
                  minLength: 1
                  pattern: ^ *[a-z0-9]([-a-z0-9]*[a-z0-9])? *$
                  type: string
                maxItems: 64
                nullable: true
                type: array
              counters:
                description: Events to count. The default is the sets os and ipc.
                nullable: true
                properties:
                  custom:
                    description: Raw encodings. A name may have several entries, for different CPUs.
                    items:
                      description: An event that is given as numbers.
                      properties:
                        cpuModels:
                          description: >-
                            The CPUs on which it means that, as in GenuineIntel-6-8F or 0x410fd0c0.
                            podpmu-agent doctor prints a node's.
                          items:
                            maxLength: 63
                            minLength: 1
                            pattern: ^ *((0[xX])?[0-9A-Fa-f]{1,16}|[^-]+(-(0[xX])?[0-9A-Fa-f]{1,8}){2,3}) *$
                            type: string
                          maxItems: 32
                          minItems: 1
                          type: array
                        event:
                          description: As in cpu/event=0xd1,umask=0x20/ or r20d1.
                          maxLength: 256
                          minLength: 1
                          pattern: \S
                          type: string
                        name:
                          description: What to export it as, in the attribute event.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9_.-]+$
                          type: string
                      required:
                      - cpuModels
                      - event
                      - name
                      type: object
                    maxItems: 32
                    nullable: true
                    type: array
                  events:
                    description: >-
                      Events as perf names them, such as instructions:u, mem_load_retired.l3_miss or
                      {cycles,branches}.
                    items:
                      maxLength: 256
                      minLength: 1
                      pattern: \S
                      type: string
                    maxItems: 32
                    nullable: true
                    type: array
                  sets:
                    description: Named sets of events. The default is os and ipc, unless other events are listed.
                    items:
                      enum:
                      - os
                      - ipc
                      - branch
                      - cache
                      - tlb
                      - topdown
                      - numa
                      - kernel
                      - contention
                      type: string
                    maxItems: 16
                    nullable: true
                    type: array
                type: object
              expiresAt:
                description: When to stop counting, as in 2030-01-01T12:00:00Z. The policy itself stays.
                format: date-time
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be before the year 9999; leave it out for no end
                  rule: self < timestamp('9999-01-01T00:00:00Z')
              interval:
                description: >-
                  Time between reports, from 1s to 2m. The default is 30s. Where policies
                  overlap, the shortest wins.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m))+$
                type: string
                x-kubernetes-validations:
                - message: must be between 1s and 2m
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('2m')
              nodeSelector:
                description: Nodes on which to measure, by label. The default is all of them.
                nullable: true
                properties:
                  matchExpressions:
                    description: Terms that must all hold.
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need at least one value, and the other operators take none
                        rule: (self.operator in ['In', 'NotIn']) == (self.?values.orValue([]).size() > 0)
                    maxItems: 16
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be there, with these values.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label's name, such as app.kubernetes.io/name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
              podSelector:
                description: Pods to measure, by label. The default is all of them.
                nullable: true
                properties:
                  matchExpressions:
                    description: Terms that must all hold.
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need at least one value, and the other operators take none
                        rule: (self.operator in ['In', 'NotIn']) == (self.?values.orValue([]).size() > 0)
                    maxItems: 16
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be there, with these values.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label's name, such as app.kubernetes.io/name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
              priority:
                description: "Who gets a node's counters first: cluster policies, and then the higher number. The default is 0."
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                nullable: true
                type: integer
              rdt:
                description: Cache and memory monitoring for each container, through resctrl.
                nullable: true
                properties:
                  cacheOccupancy:
                    default: false
                    description: The bytes of last-level cache that each container holds.
                    type: boolean
                  memoryBandwidth:
                    default: false
                    description: Each container's local and remote memory traffic.
                    type: boolean
                type: object
              sampling:
                description: "Profiles: which call chains cause an event."
                items:
                  description: Call chains on one event.
                  properties:
                    event:
                      description: >-
                        Any one event, as in counters.events, or the name of one in counters.custom or
                        in a set. The default is cycles, or the timer where there is no PMU.
                      maxLength: 256
                      minLength: 1
                      nullable: true
                      pattern: \S
                      type: string
                    frequency:
                      description: Samples a second on each busy CPU. The default is 19.
                      format: int64
                      maximum: 10000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    period:
                      description: "In place of a frequency: one sample in so many events, or nanoseconds of the timer."
                      format: int64
                      maximum: 1099511627776.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    processes:
                      description: >-
                        Only the processes of these names, as ps shows them. A * at the end stands for
                        any rest.
                      items:
                        maxLength: 63
                        minLength: 1
                        pattern: \S
                        type: string
                      maxItems: 16
                      type: array
                    threads:
                      description: Only the threads of these names.
                      items:
                        maxLength: 63
                        minLength: 1
                        pattern: \S
                        type: string
                      maxItems: 16
                      type: array
                  type: object
                maxItems: 4
                nullable: true
                type: array
              suspend:
                description: Releases the counters. The totals go on when this is false again.
                nullable: true
                type: boolean
              uncore:
                description: Counters of whole sockets.
                nullable: true
                properties:
                  events:
                    default: []
                    description: Events as perf names them, such as uncore_imc/clockticks/.
                    items:
                      maxLength: 256
                      minLength: 1
                      pattern: \S
                      type: string
                    maxItems: 8
                    type: array
                  sets:
                    default: []
                    items:
                      enum:
                      - memory
                      - interconnect
                      - power
                      type: string
                    maxItems: 3
                    type: array
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .counters
              message: counts nothing; list a set or an event
              rule: >-
                self.?counters.?sets.orValue(['os']).size() > 0 ||
                self.?counters.?events.orValue([]).size() > 0 || self.?counters.?custom.orValue([]).size() > 0 ||
                self.?rdt.?cacheOccupancy.orValue(false) || self.?rdt.?memoryBandwidth.orValue(false) ||
                self.?uncore.?sets.orValue([]).size() > 0 || self.?uncore.?events.orValue([]).size()
                > 0 || self.?sampling.orValue([]).size() > 0
            - fieldPath: .sampling
              message: give a frequency or a period, not both
              rule: "!has(self.sampling) || self.sampling.all(it, !has(it.frequency) || !has(it.period))"
            - fieldPath: .counters.sets
              message: kernel slows every pod on the node, so it is for a ClusterProfilingPolicy
              rule: "!has(self.counters) || !has(self.counters.sets) || !('kernel' in self.counters.sets)"
            - fieldPath: .counters.sets
              message: contention names other namespaces' pods, so it is for a ClusterProfilingPolicy
              rule: "!has(self.counters) || !has(self.counters.sets) || !('contention' in self.counters.sets)"
            - fieldPath: .uncore.events
              message: these reveal what other pods do, so they are for a ClusterProfilingPolicy
              rule: self.?uncore.?events.orValue([]).size() == 0
          status:
            description: What the agents make of the policy.
            nullable: true
            properties:
              conditions:
                default: []
                description: "Ready: all that it asks for is measured, as far as the machines can. Limited: it meets a ceiling for tenants."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              gaps:
                default: []
                description: "What is not measured, and why: at most 16 entries, the most serious first."
                items:
                  description: One gap, over all nodes that have it.
                  properties:
                    event:
                      description: The events, set or field concerned.
                      nullable: true
                      type: string
                    exampleNodes:
                      description: A few of them.
                      items:
                        type: string
                      type: array
                    message:
                      type: string
                    nodes:
                      description: How many nodes have this gap.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: The kind of gap, as one CamelCase word.
                      type: string
                    remedy:
                      type: string
                  required:
                  - exampleNodes
                  - message
                  - nodes
                  - reason
                  - remedy
                  type: object
                type: array
              matchedContainers:
                default: 0
                description: Running containers that the policy selects.
                format: int64
                minimum: 0.0
                type: integer
              measuredContainers:
                default: 0
                description: Those of them for which at least one of its events is counted.
                format: int64
                minimum: 0.0
                type: integer
              nodes:
                default: 0
                description: Nodes whose agent runs, and has applied the policy as it stands.
                format: int64
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the policy that this describes.
                format: int64
                type: integer
              series:
                default: 0
                description: >-
                  How many series it makes. Those that it shares with another policy count in
                  both.
                format: int64
                minimum: 0.0
                type: integer
            type: object
        title: ProfilingPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: clusterprofilingpolicies.podpmu.io
spec:
  group: podpmu.io
  names:
    categories:
    - podpmu
    kind: ClusterProfilingPolicy
    plural: clusterprofilingpolicies
    singular: clusterprofilingpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.measuredContainers
      name: Measured
      type: integer
    - jsonPath: .status.matchedContainers
      name: Matched
      type: integer
    - jsonPath: .status.series
      name: Series
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Chooses pods of any namespace, and what to measure in them.
        properties:
          spec:
            default: {}
            description: >-
              What to measure in the pods of any namespace. An empty spec counts the sets os
              and ipc.
            properties:
              containers:
                description: >-
                  Containers to measure, by name. The default is all of them, init containers
                  included.
                items:
                  maxLength: 63
                  minLength: 1
                  pattern: ^ *[a-z0-9]([-a-z0-9]*[a-z0-9])? *$
                  type: string
                maxItems: 64
                nullable: true
                type: array
              counters:
                description: Events to count. The default is the sets os and ipc.
                nullable: true
                properties:
                  custom:
                    description: Raw encodings. A name may have several entries, for different CPUs.
                    items:
                      description: An event that is given as numbers.
                      properties:
                        cpuModels:
                          description: >-
                            The CPUs on which it means that, as in GenuineIntel-6-8F or 0x410fd0c0.
                            podpmu-agent doctor prints a node's.
                          items:
                            maxLength: 63
                            minLength: 1
                            pattern: ^ *((0[xX])?[0-9A-Fa-f]{1,16}|[^-]+(-(0[xX])?[0-9A-Fa-f]{1,8}){2,3}) *$
                            type: string
                          maxItems: 32
                          minItems: 1
                          type: array
                        event:
                          description: As in cpu/event=0xd1,umask=0x20/ or r20d1.
                          maxLength: 256
                          minLength: 1
                          pattern: \S
                          type: string
                        name:
                          description: What to export it as, in the attribute event.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9_.-]+$
                          type: string
                      required:
                      - cpuModels
                      - event
                      - name
                      type: object
                    maxItems: 32
                    nullable: true
                    type: array
                  events:
                    description: >-
                      Events as perf names them, such as instructions:u, mem_load_retired.l3_miss or
                      {cycles,branches}.
                    items:
                      maxLength: 256
                      minLength: 1
                      pattern: \S
                      type: string
                    maxItems: 32
                    nullable: true
                    type: array
                  sets:
                    description: Named sets of events. The default is os and ipc, unless other events are listed.
                    items:
                      enum:
                      - os
                      - ipc
                      - branch
                      - cache
                      - tlb
                      - topdown
                      - numa
                      - kernel
                      - contention
                      type: string
                    maxItems: 16
                    nullable: true
                    type: array
                type: object
              expiresAt:
                description: When to stop counting, as in 2030-01-01T12:00:00Z. The policy itself stays.
                format: date-time
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be before the year 9999; leave it out for no end
                  rule: self < timestamp('9999-01-01T00:00:00Z')
              interruptIsolatedCpus:
                description: >-
                  Lets the agents count on nohz_full CPUs, for all policies. Each read then
                  interrupts them.
                nullable: true
                type: boolean
              interval:
                description: >-
                  Time between reports, from 1s to 2m. The default is 30s. Where policies
                  overlap, the shortest wins.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m))+$
                type: string
                x-kubernetes-validations:
                - message: must be between 1s and 2m
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('2m')
              loadLatency:
                description: Samples slow loads, with Intel's PEBS or AMD's IBS.
                nullable: true
                properties:
                  period:
                    description: >-
                      One sample in so many slow loads on Intel, where the default is 10007, or in so
                      many operations of any kind on AMD, where it is 2000000.
                    format: int64
                    maximum: 1099511627776.0
                    minimum: 100.0
                    nullable: true
                    type: integer
                  thresholdCycles:
                    description: Only loads that take longer. The default is 128.
                    format: int64
                    maximum: 65535.0
                    minimum: 4.0
                    nullable: true
                    type: integer
                type: object
              namespaceSelector:
                description: Namespaces in which to measure, by label. The default is all of them.
                nullable: true
                properties:
                  matchExpressions:
                    description: Terms that must all hold.
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need at least one value, and the other operators take none
                        rule: (self.operator in ['In', 'NotIn']) == (self.?values.orValue([]).size() > 0)
                    maxItems: 16
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be there, with these values.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label's name, such as app.kubernetes.io/name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
              nodeSelector:
                description: Nodes on which to measure, by label. The default is all of them.
                nullable: true
                properties:
                  matchExpressions:
                    description: Terms that must all hold.
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need at least one value, and the other operators take none
                        rule: (self.operator in ['In', 'NotIn']) == (self.?values.orValue([]).size() > 0)
                    maxItems: 16
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be there, with these values.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label's name, such as app.kubernetes.io/name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
              podSelector:
                description: Pods to measure, by label. The default is all of them.
                nullable: true
                properties:
                  matchExpressions:
                    description: Terms that must all hold.
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need at least one value, and the other operators take none
                        rule: (self.operator in ['In', 'NotIn']) == (self.?values.orValue([]).size() > 0)
                    maxItems: 16
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be there, with these values.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label's name, such as app.kubernetes.io/name
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
              priority:
                description: "Who gets a node's counters first: cluster policies, and then the higher number. The default is 0."
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                nullable: true
                type: integer
              rdt:
                description: Cache and memory monitoring for each container, through resctrl.
                nullable: true
                properties:
                  cacheOccupancy:
                    default: false
                    description: The bytes of last-level cache that each container holds.
                    type: boolean
                  memoryBandwidth:
                    default: false
                    description: Each container's local and remote memory traffic.
                    type: boolean
                type: object
              regions:
                description: Counts calls, and the policy's events, between two functions.
                items:
                  description: What a thread does from entering one function until it enters another.
                  properties:
                    end:
                      description: The entry of a function.
                      properties:
                        binary:
                          description: >-
                            The program or library that has it, by its path in the container or its file
                            name. The default is any that the process has loaded.
                          maxLength: 1024
                          minLength: 1
                          nullable: true
                          pattern: \S
                          type: string
                        symbol:
                          description: Its symbol, or its name as a profile shows it.
                          maxLength: 1024
                          minLength: 1
                          pattern: \S
                          type: string
                      required:
                      - symbol
                      type: object
                    maxCallsPerSecond:
                      description: >-
                        The markers are taken out of a container that hits one of them more often. The
                        default is 25000.
                      format: int64
                      maximum: 1000000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    name:
                      description: What to export it as, in the attribute region.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9_.-]+$
                      type: string
                    start:
                      description: The entry of a function.
                      properties:
                        binary:
                          description: >-
                            The program or library that has it, by its path in the container or its file
                            name. The default is any that the process has loaded.
                          maxLength: 1024
                          minLength: 1
                          nullable: true
                          pattern: \S
                          type: string
                        symbol:
                          description: Its symbol, or its name as a profile shows it.
                          maxLength: 1024
                          minLength: 1
                          pattern: \S
                          type: string
                      required:
                      - symbol
                      type: object
                  required:
                  - end
                  - name
                  - start
                  type: object
                maxItems: 8
                nullable: true
                type: array
              sampling:
                description: "Profiles: which call chains cause an event."
                items:
                  description: Call chains on one event.
                  properties:
                    event:
                      description: >-
                        Any one event, as in counters.events, or the name of one in counters.custom or
                        in a set. The default is cycles, or the timer where there is no PMU.
                      maxLength: 256
                      minLength: 1
                      nullable: true
                      pattern: \S
                      type: string
                    frequency:
                      description: Samples a second on each busy CPU. The default is 19.
                      format: int64
                      maximum: 10000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    period:
                      description: "In place of a frequency: one sample in so many events, or nanoseconds of the timer."
                      format: int64
                      maximum: 1099511627776.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    processes:
                      description: >-
                        Only the processes of these names, as ps shows them. A * at the end stands for
                        any rest.
                      items:
                        maxLength: 63
                        minLength: 1
                        pattern: \S
                        type: string
                      maxItems: 16
                      type: array
                    threads:
                      description: Only the threads of these names.
                      items:
                        maxLength: 63
                        minLength: 1
                        pattern: \S
                        type: string
                      maxItems: 16
                      type: array
                  type: object
                maxItems: 4
                nullable: true
                type: array
              suspend:
                description: Releases the counters. The totals go on when this is false again.
                nullable: true
                type: boolean
              uncore:
                description: Counters of whole sockets.
                nullable: true
                properties:
                  events:
                    default: []
                    description: Events as perf names them, such as uncore_imc/clockticks/.
                    items:
                      maxLength: 256
                      minLength: 1
                      pattern: \S
                      type: string
                    maxItems: 8
                    type: array
                  sets:
                    default: []
                    items:
                      enum:
                      - memory
                      - interconnect
                      - power
                      type: string
                    maxItems: 3
                    type: array
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .counters
              message: counts nothing; list a set or an event
              rule: >-
                self.?counters.?sets.orValue(['os']).size() > 0 ||
                self.?counters.?events.orValue([]).size() > 0 || self.?counters.?custom.orValue([]).size() > 0 ||
                self.?rdt.?cacheOccupancy.orValue(false) || self.?rdt.?memoryBandwidth.orValue(false) ||
                self.?uncore.?sets.orValue([]).size() > 0 || self.?uncore.?events.orValue([]).size()
                > 0 || self.?sampling.orValue([]).size() > 0 || has(self.loadLatency) ||
                self.?regions.orValue([]).size() > 0
            - fieldPath: .sampling
              message: give a frequency or a period, not both
              rule: "!has(self.sampling) || self.sampling.all(it, !has(it.frequency) || !has(it.period))"
            - fieldPath: .regions
              message: each needs a name of its own
              rule: "!has(self.regions) || self.regions.all(a, self.regions.exists_one(b, a.name == b.name))"
            - fieldPath: .regions
              message: start and end must be two functions
              rule: "!has(self.regions) || self.regions.all(it, it.start.symbol != it.end.symbol || has(it.start.binary) || has(it.end.binary))"
          status:
            description: What the agents make of the policy.
            nullable: true
            properties:
              conditions:
                default: []
                description: "Ready: all that it asks for is measured, as far as the machines can. Limited: it meets a ceiling for tenants."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              gaps:
                default: []
                description: "What is not measured, and why: at most 16 entries, the most serious first."
                items:
                  description: One gap, over all nodes that have it.
                  properties:
                    event:
                      description: The events, set or field concerned.
                      nullable: true
                      type: string
                    exampleNodes:
                      description: A few of them.
                      items:
                        type: string
                      type: array
                    message:
                      type: string
                    nodes:
                      description: How many nodes have this gap.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: The kind of gap, as one CamelCase word.
                      type: string
                    remedy:
                      type: string
                  required:
                  - exampleNodes
                  - message
                  - nodes
                  - reason
                  - remedy
                  type: object
                type: array
              matchedContainers:
                default: 0
                description: Running containers that the policy selects.
                format: int64
                minimum: 0.0
                type: integer
              measuredContainers:
                default: 0
                description: Those of them for which at least one of its events is counted.
                format: int64
                minimum: 0.0
                type: integer
              nodes:
                default: 0
                description: Nodes whose agent runs, and has applied the policy as it stands.
                format: int64
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the policy that this describes.
                format: int64
                type: integer
              series:
                default: 0
                description: >-
                  How many series it makes. Those that it shares with another policy count in
                  both.
                format: int64
                minimum: 0.0
                type: integer
            type: object
        title: ClusterProfilingPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: profilingagentconfigs.podpmu.io
spec:
  group: podpmu.io
  names:
    kind: ProfilingAgentConfig
    plural: profilingagentconfigs
    singular: profilingagentconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.policy.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.policy.name
      name: Policy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One policy, compiled for the agents. The operator owns it.
        properties:
          spec:
            description: A checked policy, with its defaults filled in and its namespaces resolved.
            properties:
              cacheOccupancy:
                default: false
                type: boolean
              containers:
                default: []
                description: Container names. Empty means all.
                items:
                  type: string
                type: array
              custom:
                default: []
                items:
                  description: An event that is given as numbers.
                  properties:
                    cpuModels:
                      description: >-
                        The CPUs on which it means that, as in GenuineIntel-6-8F or 0x410fd0c0.
                        podpmu-agent doctor prints a node's.
                      items:
                        maxLength: 63
                        minLength: 1
                        pattern: ^ *((0[xX])?[0-9A-Fa-f]{1,16}|[^-]+(-(0[xX])?[0-9A-Fa-f]{1,8}){2,3}) *$
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                    event:
                      description: As in cpu/event=0xd1,umask=0x20/ or r20d1.
                      maxLength: 256
                      minLength: 1
                      pattern: \S
                      type: string
                    name:
                      description: What to export it as, in the attribute event.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9_.-]+$
                      type: string
                  required:
                  - cpuModels
                  - event
                  - name
                  type: object
                type: array
              events:
                default: []
                items:
                  type: string
                type: array
              expiresAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              heldBack:
                description: "Set while its namespace has no room for its series: how many it made for each container that it matched."
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              interruptIsolatedCpus:
                default: false
                type: boolean
              intervalMillis:
                format: int64
                minimum: 0.0
                type: integer
              loadLatency:
                description: Samples slow loads, with Intel's PEBS or AMD's IBS.
                nullable: true
                properties:
                  period:
                    description: >-
                      One sample in so many slow loads on Intel, where the default is 10007, or in so
                      many operations of any kind on AMD, where it is 2000000.
                    format: int64
                    maximum: 1099511627776.0
                    minimum: 100.0
                    nullable: true
                    type: integer
                  thresholdCycles:
                    description: Only loads that take longer. The default is 128.
                    format: int64
                    maximum: 65535.0
                    minimum: 4.0
                    nullable: true
                    type: integer
                type: object
              maxEvents:
                description: >-
                  The most events, RMIDs, and samples a second on each CPU, that all policies of
                  its namespace get on a node.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              maxRmids:
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              maxSamplingFrequency:
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              memoryBandwidth:
                default: false
                type: boolean
              namespaces:
                description: The namespaces that it covers. Absent means all, and an empty list none.
                items:
                  type: string
                nullable: true
                type: array
              nodeSelector:
                description: >-
                  A label selector is a label query over a set of resources. The result of
                  matchLabels and matchExpressions are ANDed. An empty label selector matches all
                  objects. A null label selector matches no objects.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              podSelector:
                description: >-
                  A label selector is a label query over a set of resources. The result of
                  matchLabels and matchExpressions are ANDed. An empty label selector matches all
                  objects. A null label selector matches no objects.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              policy:
                description: The policy that a config was compiled from.
                properties:
                  name:
                    type: string
                  namespace:
                    description: Absent for a ClusterProfilingPolicy.
                    nullable: true
                    type: string
                required:
                - name
                type: object
              priority:
                default: 0
                format: int32
                type: integer
              regions:
                items:
                  description: What a thread does from entering one function until it enters another.
                  properties:
                    end:
                      description: The entry of a function.
                      properties:
                        binary:
                          description: >-
                            The program or library that has it, by its path in the container or its file
                            name. The default is any that the process has loaded.
                          maxLength: 1024
                          minLength: 1
                          nullable: true
                          pattern: \S
                          type: string
                        symbol:
                          description: Its symbol, or its name as a profile shows it.
                          maxLength: 1024
                          minLength: 1
                          pattern: \S
                          type: string
                      required:
                      - symbol
                      type: object
                    maxCallsPerSecond:
                      description: >-
                        The markers are taken out of a container that hits one of them more often. The
                        default is 25000.
                      format: int64
                      maximum: 1000000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    name:
                      description: What to export it as, in the attribute region.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9_.-]+$
                      type: string
                    start:
                      description: The entry of a function.
                      properties:
                        binary:
                          description: >-
                            The program or library that has it, by its path in the container or its file
                            name. The default is any that the process has loaded.
                          maxLength: 1024
                          minLength: 1
                          nullable: true
                          pattern: \S
                          type: string
                        symbol:
                          description: Its symbol, or its name as a profile shows it.
                          maxLength: 1024
                          minLength: 1
                          pattern: \S
                          type: string
                      required:
                      - symbol
                      type: object
                  required:
                  - end
                  - name
                  - start
                  type: object
                type: array
              sampling:
                items:
                  description: Call chains on one event.
                  properties:
                    event:
                      description: >-
                        Any one event, as in counters.events, or the name of one in counters.custom or
                        in a set. The default is cycles, or the timer where there is no PMU.
                      maxLength: 256
                      minLength: 1
                      nullable: true
                      pattern: \S
                      type: string
                    frequency:
                      description: Samples a second on each busy CPU. The default is 19.
                      format: int64
                      maximum: 10000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    period:
                      description: "In place of a frequency: one sample in so many events, or nanoseconds of the timer."
                      format: int64
                      maximum: 1099511627776.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    processes:
                      description: >-
                        Only the processes of these names, as ps shows them. A * at the end stands for
                        any rest.
                      items:
                        maxLength: 63
                        minLength: 1
                        pattern: \S
                        type: string
                      maxItems: 16
                      type: array
                    threads:
                      description: Only the threads of these names.
                      items:
                        maxLength: 63
                        minLength: 1
                        pattern: \S
                        type: string
                      maxItems: 16
                      type: array
                  type: object
                type: array
              sets:
                default: []
                items:
                  type: string
                type: array
              suspend:
                default: false
                type: boolean
              uncoreEvents:
                default: []
                items:
                  type: string
                type: array
              uncoreSets:
                default: []
                items:
                  type: string
                type: array
            required:
            - intervalMillis
            - policy
            type: object
        required:
        - spec
        title: ProfilingAgentConfig
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: profilingnodes.podpmu.io
spec:
  group: podpmu.io
  names:
    categories:
    - podpmu
    kind: ProfilingNode
    plural: profilingnodes
    singular: profilingnode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.backend
      name: Backend
      type: string
    - jsonPath: .status.abilities.hardwarePmu
      name: PMU
      type: boolean
    - jsonPath: .status.measuredContainers
      name: Containers
      type: integer
    - jsonPath: .status.gapReasons
      name: Gaps
      type: string
    - jsonPath: .status.kernel
      name: Kernel
      priority: 1
      type: string
    - jsonPath: .status.cpuModel
      name: CPU
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What is measured on the node of the same name, and why the rest is not. Its
          agent writes the status.
        properties:
          spec:
            description: "Empty: a ProfilingNode is all status."
            type: object
          status:
            nullable: true
            properties:
              abilities:
                default:
                  hardwarePmu: false
                  partialSets: []
                  profiling: []
                  rdt: []
                  sets: []
                  uncoreSets: []
                description: What a policy could get on this node, as found when its agent started.
                properties:
                  hardwarePmu:
                    default: false
                    description: Whether it counts hardware events, such as cycles.
                    type: boolean
                  partialSets:
                    default: []
                    description: The sets of which it counts some members.
                    items:
                      type: string
                    type: array
                  profiling:
                    default: []
                    description: Those of the fields sampling, loadLatency and regions that it can serve.
                    items:
                      type: string
                    type: array
                  rdt:
                    default: []
                    description: The fields of rdt that it can measure.
                    items:
                      type: string
                    type: array
                  sets:
                    default: []
                    description: The sets that it counts in full.
                    items:
                      type: string
                    type: array
                  uncoreSets:
                    default: []
                    items:
                      type: string
                    type: array
                type: object
              agentPod:
                default: ""
                description: >-
                  NAMESPACE/NAME of the pod that answers kubectl podpmu. Unlike a label, no
                  tenant can claim this.
                type: string
              agentVersion:
                default: ""
                type: string
              backend:
                default: ""
                description: "bpf or cgroup: the back end that the agent tries first for each event."
                type: string
              cgroupVersion:
                default: ""
                description: "v1 or v2: the hierarchy that scopes the counters."
                type: string
              cpuModel:
                default: ""
                type: string
              events:
                default: []
                description: The events that are counted now.
                items:
                  properties:
                    backend:
                      description: bpf or cgroup.
                      type: string
                    backendReason:
                      description: Why it is not bpf.
                      nullable: true
                      type: string
                    name:
                      type: string
                    split:
                      description: >-
                        Its set or group did not fit the free counters at once, so ratios within that
                        are estimates.
                      type: boolean
                  required:
                  - backend
                  - name
                  type: object
                type: array
              gapReasons:
                default: ""
                description: The reasons of all gaps, the policies' too, for kubectl get.
                type: string
              gaps:
                default: []
                description: Trouble that concerns every policy, such as a failing export.
                items:
                  description: Something that was asked for and is not measured.
                  properties:
                    event:
                      description: The events, set or field concerned.
                      nullable: true
                      type: string
                    message:
                      type: string
                    reason:
                      description: The kind of gap, as one CamelCase word.
                      type: string
                    remedy:
                      type: string
                  required:
                  - message
                  - reason
                  - remedy
                  type: object
                type: array
              kernel:
                default: ""
                type: string
              measuredContainers:
                default: 0
                description: Running containers for which at least one event is counted.
                format: int64
                minimum: 0.0
                type: integer
              policies:
                default: []
                description: >-
                  The cluster policies that select this node, and the namespaced ones that select
                  a pod on it.
                items:
                  properties:
                    config:
                      default: ""
                      description: The name of the policy's ProfilingAgentConfig.
                      type: string
                    gaps:
                      default: []
                      items:
                        description: Something that was asked for and is not measured.
                        properties:
                          event:
                            description: The events, set or field concerned.
                            nullable: true
                            type: string
                          message:
                            type: string
                          reason:
                            description: The kind of gap, as one CamelCase word.
                            type: string
                          remedy:
                            type: string
                        required:
                        - message
                        - reason
                        - remedy
                        type: object
                      type: array
                    matchedContainers:
                      default: 0
                      format: int64
                      minimum: 0.0
                      type: integer
                    measuredContainers:
                      default: 0
                      format: int64
                      minimum: 0.0
                      type: integer
                    observedGeneration:
                      default: 0
                      description: The generation of that config that is in force.
                      format: int64
                      type: integer
                    series:
                      default: 0
                      description: How many series the policy makes here.
                      format: int64
                      minimum: 0.0
                      type: integer
                  type: object
                type: array
            type: object
        required:
        - spec
        title: ProfilingNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
