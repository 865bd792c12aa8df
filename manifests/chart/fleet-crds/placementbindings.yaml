apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementbindings.dra.internal
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: dra.internal
  scope: Namespaced
  names:
    kind: PlacementBinding
    listKind: PlacementBindingList
    plural: placementbindings
    singular: placementbinding
  versions:
    # The status is no subresource: a new workload must end `inUse` in the same write.
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Cluster, type: string, jsonPath: .spec.cluster}
        - {name: In use, type: boolean, jsonPath: .status.inUse}
        - {name: Reason, type: string, jsonPath: .status.reason, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: One cluster that dra fleet has selected for the Placement that owns this.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [cluster, workload, policyHash]
              properties:
                cluster:
                  description: The name of a ClusterProfile.
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: a binding never moves to another cluster}
                workload:
                  description: >-
                    The version of the Placement's workload that was found to fit. While it is
                    empty, the cluster is not selected.
                  type: string
                  maxLength: 262144
                policyHash:
                  description: Tells which policy it was selected under.
                  type: string
                sequence:
                  description: Of two promises on one cluster, the lower was made first.
                  type: integer
                  format: int64
            status:
              type: object
              properties:
                inUse:
                  description: Every replica was seen on a node. Until then, room is held for them.
                  type: boolean
                score:
                  description: How many devices were left free when it was selected.
                  type: integer
                  format: int64
                reason:
                  description: Why the fit is not sure. Empty if it is.
                  type: string
