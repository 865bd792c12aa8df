# Two nodes with four GPUs each, two to a NUMA node. One pod runs, and holds two GPUs of n1.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: n1}
    status: &room {allocatable: {cpu: 32, memory: 128Gi, pods: 110}}
  - apiVersion: v1
    kind: Node
    metadata: {name: n2}
    status: *room
  - apiVersion: resource.k8s.io/v1
    kind: DeviceClass
    metadata: {name: gpu}
    spec:
      selectors:
        - cel: {expression: 'device.driver == "gpu.example.com"'}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: n1-gpus}
    spec:
      driver: gpu.example.com
      nodeName: n1
      pool: {name: n1, generation: 1, resourceSliceCount: 1}
      devices: &gpus
        - {name: gpu-0, attributes: {index: {int: 0}, numa: {int: 0}}}
        - {name: gpu-1, attributes: {index: {int: 1}, numa: {int: 0}}}
        - {name: gpu-2, attributes: {index: {int: 2}, numa: {int: 1}}}
        - {name: gpu-3, attributes: {index: {int: 3}, numa: {int: 1}}}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: n2-gpus}
    spec:
      driver: gpu.example.com
      nodeName: n2
      pool: {name: n2, generation: 1, resourceSliceCount: 1}
      devices: *gpus
  - apiVersion: v1
    kind: Pod
    metadata: {name: notebook, namespace: research}
    spec:
      nodeName: n1
      containers: [{name: main, image: notebook}]
      resourceClaims: [{name: gpus, resourceClaimName: notebook-gpus}]
    status: {phase: Running}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceClaim
    metadata:
      name: notebook-gpus
      namespace: research
      finalizers: [resource.kubernetes.io/delete-protection]
    spec:
      devices:
        requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]
    status:
      reservedFor: [{resource: pods, name: notebook}]
      allocation:
        devices:
          results:
            - {request: gpu, driver: gpu.example.com, pool: n1, device: gpu-1}
            - {request: gpu, driver: gpu.example.com, pool: n1, device: gpu-2}
        nodeSelector:
          nodeSelectorTerms:
            - matchFields: [{key: metadata.name, operator: In, values: [n1]}]
