apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: devicequotas.dra.internal
spec:
  group: dra.internal
  scope: Cluster
  names:
    kind: DeviceQuota
    listKind: DeviceQuotaList
    plural: devicequotas
    singular: devicequota
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Used, type: string, jsonPath: .status.summary.used}
        - {name: Guaranteed, type: string, jsonPath: .status.summary.guaranteed}
        - {name: Borrowed, type: string, jsonPath: .status.summary.borrowed}
        - {name: Limit, type: string, jsonPath: .status.summary.limit}
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: How many devices a team is guaranteed, and how many it may hold at most.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [namespaces, devices]
              properties:
                namespaces:
                  description: The team's namespaces. Each should be in one quota only.
                  type: array
                  x-kubernetes-list-type: set
                  maxItems: 1024
                  items:
                    type: string
                    maxLength: 63
                    pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                devices:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  maxItems: 32
                  items:
                    type: object
                    required: [name, deviceClassName]
                    x-kubernetes-validations:
                      - rule: '!has(self.limit) || !has(self.guaranteed) || self.guaranteed <= self.limit'
                        message: guaranteed must not be above limit
                    properties:
                      name:
                        description: What messages and metrics call these devices.
                        type: string
                        maxLength: 63
                        pattern: '^[a-zA-Z0-9]([-a-zA-Z0-9_.]*[a-zA-Z0-9])?$'
                      deviceClassName:
                        description: >-
                          The entry covers the devices that this class matches, whichever class a
                          claim names. A ResourceClass covers all that its driver allocates.
                        type: string
                        minLength: 1
                        maxLength: 253
                      selectors:
                        description: Only the devices that match all of these, as in a claim.
                        type: array
                        x-kubernetes-list-type: atomic
                        maxItems: 32
                        items:
                          type: object
                          required: [cel]
                          properties:
                            cel:
                              type: object
                              required: [expression]
                              properties:
                                expression: {type: string, maxLength: 10240}
                      guaranteed:
                        description: So many are taken back from borrowers on demand.
                        type: number
                        minimum: 0
                        maximum: 1000000000
                      limit:
                        description: The team never gets more. Without it, it may borrow all that is idle.
                        type: number
                        minimum: 0
                        maximum: 1000000000
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                devices:
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [name, used, borrowed]
                    properties:
                      name: {type: string}
                      used:
                        description: In devices. A share or a partition is its fraction of the card.
                        type: number
                      borrowed:
                        description: What is used beyond the guarantee.
                        type: number
                summary:
                  description: The entries' figures as text, for kubectl's columns.
                  type: object
                  properties:
                    used: {type: string}
                    guaranteed: {type: string}
                    borrowed: {type: string}
                    limit: {type: string}
                conditions:
                  description: Valid is False while the quota has a problem, which the message names.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
