{{- define "dra.schedulerRules" }}
{{ include "dra.allocatingRules" . }}
- apiGroups: [resource.k8s.io]
  resources: [resourceslices, devicetaintrules]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io, dra.internal]
  resources: [podschedulingcontexts]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [dra.internal]
  resources: [devicequotas]
  verbs: [list, watch]
- apiGroups: [dra.internal]
  resources: [devicequotas/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [nodes, namespaces]
  verbs: [list, watch]
# For the claims that stand for pods' extended resources.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [create, delete]
# `delete` is for preemption.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, delete]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [persistentvolumes, persistentvolumeclaims]
  verbs: [get, list, watch, patch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
# To report on gangs. Volcano's CRD keeps the status in the object itself.
- apiGroups: [scheduling.k8s.io, scheduling.volcano.sh]
  resources: [podgroups/status]
  verbs: [patch]
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [patch]
# Published devices are allocated only while their fence is in force.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  verbs: [list, watch]
{{- end }}

{{- $values := .Values.scheduler | default dict }}
{{- if not (dig "enabled" true $values) }}
{{- if or .Values.ownedDrivers .Values.soleScheduler }}
{{- fail "scheduler.enabled is false. Set ownedDrivers and soleScheduler in the release that has the scheduler." }}
{{- end }}
{{- else }}
{{- if dig "config" "ownership" "drivers" "" $values }}
{{- fail "scheduler.config.ownership.drivers would own drivers without a fence. List them in ownedDrivers." }}
{{- end }}
{{- if dig "config" "ownership" "soleScheduler" false $values }}
{{- fail "Set the value soleScheduler, not scheduler.config.ownership.soleScheduler: dra doctor reads only the first." }}
{{- end }}
{{- $args := ternary (list "--sole-scheduler") list .Values.soleScheduler }}
{{- range .Values.ownedDrivers }}
{{- $args = append $args (print "--own=" .) }}
{{- end }}
{{- include "dra.server" (dict
  "root" $
  "name" "scheduler"
  "command" "scheduler"
  "args" $args
  "values" $values
  "config" $values.config
  "lease" "dra-scheduler"
  "rules" (include "dra.schedulerRules" .)
) }}
{{- end }}
