# The three workers of training.yaml as a gang. There is room for two, so none starts.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu-pair}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]
      constraints: [{matchAttribute: gpu.example.com/numa}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 3
  template:
    metadata:
      annotations: {dra.internal/gang-size: "3"}
    spec:
      schedulerName: dra-scheduler
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {claims: [{name: gpus}]}}]
      resourceClaims: [{name: gpus, resourceClaimTemplateName: gpu-pair}]
