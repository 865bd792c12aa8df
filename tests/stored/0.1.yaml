# What release 0.1 leaves in a cluster. Never edit this file: a new format gets a new one.
# The node's checkpoint is in tests/node/test_files.py.
claim-v1:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: &claim-metadata
    name: c
    namespace: ns
    uid: u1
    finalizers: [d.example.com/deletion-protection]
    annotations: {dra.internal/allocation-mode: Immediate, dra.internal/fence: 3f2a}
  spec:
    devices:
      requests: [{name: default, exactly: {deviceClassName: fabric, count: 2}}]
  status:
    allocation:
      devices: &devices
        results:
          - {request: default, driver: d.example.com, pool: negotiated, device: a}
          - {request: default, driver: d.example.com, pool: negotiated, device: rack-b-1-e1e782b197a4}
        config:
          - source: FromClass
            opaque:
              driver: d.example.com
              parameters:
                apiVersion: dra.internal/v1alpha1
                kind: NegotiatedAllocation
                shareable: false
                names: {rack-b-1-e1e782b197a4: rack/B_1}
                data: {k: [1]}
          - source: FromClaim
            opaque: {driver: d.example.com, parameters: {rate: 2}}
      nodeSelector: &n1
        nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n1]}]}]

claim-v1alpha3:
  apiVersion: resource.k8s.io/v1alpha3
  kind: ResourceClaim
  metadata: *claim-metadata
  spec:
    controller: d.example.com
    devices:
      requests: [{name: default, deviceClassName: fabric, count: 2}]
  status:
    allocation: {controller: d.example.com, devices: *devices, nodeSelector: *n1}

claim-v1alpha2:
  apiVersion: resource.k8s.io/v1alpha2
  kind: ResourceClaim
  metadata: {name: c, namespace: ns, uid: u1, finalizers: [d.example.com/deletion-protection]}
  spec: {resourceClassName: fabric, allocationMode: Immediate}
  status:
    driverName: d.example.com
    allocation:
      availableOnNodes: *n1
      resourceHandles:
        - driverName: d.example.com
          data: '{"apiVersion":"dra.internal/v1alpha1","kind":"AllocatedDevices","results":[{"request":"default","driver":"d.example.com","pool":"negotiated","device":"a"},{"request":"default","driver":"d.example.com","pool":"negotiated","device":"rack-b-1-e1e782b197a4"}],"config":[{"source":"FromClass","opaque":{"driver":"d.example.com","parameters":{"apiVersion":"dra.internal/v1alpha1","kind":"NegotiatedAllocation","shareable":false,"names":{"rack-b-1-e1e782b197a4":"rack/B_1"},"data":{"k":[1]}}}},{"source":"FromClaim","opaque":{"driver":"d.example.com","parameters":{"rate":2}}}]}'

class:
  apiVersion: dra.internal/v1alpha1
  kind: ResourceClass
  metadata: {name: fabric}
  driverName: d.example.com
  parametersRef: {apiGroup: example.com, kind: Plan, name: gold, namespace: ns}
  suitableNodes:
    nodeSelectorTerms:
      - matchExpressions: [{key: rack, operator: In, values: [a]}]
        matchFields: [{key: metadata.name, operator: NotIn, values: [n3]}]

context:
  apiVersion: dra.internal/v1alpha1
  kind: PodSchedulingContext
  metadata:
    name: p
    annotations:
      d.example.com/scheduling-advice: '{"version":1,"reasons":{"full":["n2"]},"room":{"n2":["u2"]},"epoch":"7"}'
  spec: {selectedNode: n1, potentialNodes: [n1, n2]}
  status:
    resourceClaims: [{name: link, unsuitableNodes: [n2]}]

placement:
  apiVersion: dra.internal/v1alpha1
  kind: Placement
  metadata: {name: train, uid: u3, generation: 1}
  spec:
    workload: &workload |
      {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}
    policy:
      type: PickN
      numberOfClusters: 2
      spreadBy: region
      clusterSelector:
        matchLabels: {tier: training}
        matchExpressions: [{key: region, operator: NotIn, values: [us]}]
  status:
    decisions:
      - {cluster: east, selected: true, reason: "not sure: why"}
      - {cluster: west, selected: false, reason: "does not fit: why"}
    conditions:
      - type: Placed
        status: "False"
        reason: TooFewClusters
        message: 1 selected of 2 wanted
        lastTransitionTime: "2026-12-25T12:00:00Z"
        observedGeneration: 1

fixed-placement:
  apiVersion: dra.internal/v1alpha1
  kind: Placement
  metadata: {name: fixed}
  spec:
    workload: *workload
    policy: {type: PickFixed, clusterNames: [east, west]}

binding:
  apiVersion: dra.internal/v1alpha1
  kind: PlacementBinding
  metadata:
    name: train-east-414b4c3b7d
    labels: {dra.internal/placement: train}
    ownerReferences:
      - {apiVersion: dra.internal/v1alpha1, kind: Placement, name: train, uid: u3, controller: true}
  spec: {cluster: east, workload: *workload, policyHash: "da7e38ce0b", sequence: 4}
  status: {inUse: true, score: 3, reason: "not sure: why"}
