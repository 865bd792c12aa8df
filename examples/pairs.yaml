# Three pods with any two GPUs each. All fit on cluster.yaml, but n1's free GPUs are no neighbours.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: any-two-gpus}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: pair}
spec:
  parallelism: 3
  template:
    spec:
      schedulerName: dra-scheduler
      restartPolicy: Never
      containers: [{name: main, image: worker, resources: {claims: [{name: gpus}]}}]
      resourceClaims: [{name: gpus, resourceClaimTemplateName: any-two-gpus}]
