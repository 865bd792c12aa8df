# On top of cluster.yaml: a replica holds one GPU of n2, and a pod waits for all four.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-7d9f-x2k
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-7d9f, controller: true}]
    spec:
      nodeName: n2
      containers: [{name: main, image: web}]
      resourceClaims: [{name: gpus, resourceClaimName: web-gpu}]
    status: {phase: Running}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceClaim
    metadata: {name: web-gpu, finalizers: [resource.kubernetes.io/delete-protection]}
    spec:
      devices:
        requests: [{name: gpu, exactly: {deviceClassName: gpu}}]
    status:
      allocation:
        devices:
          results: [{request: gpu, driver: gpu.example.com, pool: n2, device: gpu-0}]
        nodeSelector:
          nodeSelectorTerms:
            - matchFields: [{key: metadata.name, operator: In, values: [n2]}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: tune}
    spec:
      containers: [{name: main, image: tune}]
      resourceClaims: [{name: gpus, resourceClaimName: tune-gpus}]
  - apiVersion: resource.k8s.io/v1
    kind: ResourceClaim
    metadata: {name: tune-gpus}
    spec:
      devices:
        requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 4}}]
