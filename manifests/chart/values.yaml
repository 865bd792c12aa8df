# No image is published. Build the Dockerfile, push it where your nodes can pull it, and name it
# here. This default works only on nodes that have been given the image under this name.
image: dra-controller:0.1.0
imagePullSecrets: []

# The drivers whose devices only dra allocates, for the pods of every scheduler. Each gets a fence,
# without which dra allocates none of the devices that it publishes.
ownedDrivers: []
# Your word that nothing else allocates devices in this cluster, so that dra needs no fence. If a
# pod of kube-scheduler uses the same driver all the same, a device can be given away twice.
soleScheduler: false
# Fence a driver even if pods of kube-scheduler that ask for its extended resources, such as
# nvidia.com/gpu, would then stay pending.
allowStrandedPods: false

# Added to the container of each of dra's programs, such as the OTEL_* variables.
env: []

# The scheduler and each controller take: image, replicas (2), config (the program's config file),
# args, env, envFrom, resources, volumes, volumeMounts, nodeSelector, affinity, tolerations,
# priorityClassName, podLabels, podAnnotations, terminationGracePeriodSeconds and
# serviceAccount (create, name, annotations).
scheduler:
  # Turn it off for a release that has only controllers.
  enabled: true

# One for each allocator, under a short name of your choice:
#   licences:
#     allocator: licences:Licences
#     driver: licences.example.com
#     parameterResources: [seatplans.licences.example.com]
controllers: {}

# The controllers of owned drivers that run outside this release. The fence lets them allocate.
#   fabric.example.com: NAMESPACE/SERVICE_ACCOUNT
externalControllers: {}

# `dra fleet` and its CRDs, for a hub cluster. It also takes the keys that `scheduler` takes.
fleet:
  enabled: false
  # A Secret whose key `kubeconfig` has a context named after each ClusterProfile.
  membersSecret: ""
  # The namespace of the ClusterProfiles. By default, the release's.
  inventory: ""

# Simulated accelerators on every node, their classes, and the controller `fabric`.
sampleDriver:
  enabled: false
  args: [--simulate=4]

# For trying traces out: it has no login, and loses its spans when its pod goes.
jaeger:
  enabled: false
  image: jaegertracing/all-in-one:1.31
