# What `dra place` and `dra fleet` read in a member cluster. Bind it to the context's user.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dra-fleet-reader
rules:
  - apiGroups: [""]
    resources: [nodes, namespaces, pods, limitranges, persistentvolumes, persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, deviceclasses, resourceslices, devicetaintrules]
    verbs: [list]
  - apiGroups: [resource.k8s.io, dra.internal]
    resources: [resourceclasses, podschedulingcontexts]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list]
  - apiGroups: [dra.internal]
    resources: [devicequotas]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list]
