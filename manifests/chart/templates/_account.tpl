{{/*
A program's service account. `rules` is its cluster role's, as YAML. With `lease`, it may also hold
the Leases of that name. dra/runtime/election.py says why there are several.
*/}}
{{- define "dra.account" }}
{{- $account := dig "serviceAccount" dict (.values | default dict) }}
{{- if dig "create" true $account }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .root.Release.Namespace | quote }}
  name: {{ include "dra.accountName" . | quote }}
  labels:
    {{- include "dra.selector" . | nindent 4 }}
  {{- with $account.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "dra.clusterMetadata" . | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
  {{- with .lease }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ . }}]
    verbs: [get, list, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "dra.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "dra.name" . }}}
{{ include "dra.subjects" . }}
{{- if .lease }}
{{- range uniq (list .root.Release.Namespace "kube-system") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ . | quote }}
  {{- include "dra.clusterMetadata" $ | nindent 2 }}
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ . | quote }}
  {{- include "dra.clusterMetadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "dra.name" $ }}}
{{ include "dra.subjects" $ }}
{{- end }}
---
# Otherwise a busy API server queues a renewal behind the program's own burst of writes.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "dra.clusterMetadata" . | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "dra.accountName" . | quote }}
            namespace: {{ .root.Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: ["*"]
{{- end }}
{{- end }}

{{- define "dra.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "dra.accountName" . | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/*
What the scheduler and the controllers both need. Rules name the groups of every Kubernetes version,
so that they outlast an upgrade of the cluster. dra/doctor/permissions.py lists the same rights.
*/}}
{{- define "dra.allocatingRules" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list, watch, patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status]
  verbs: [patch]
# From 1.36, a change of a claim's allocation or reservations needs this as well.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/binding]
  verbs: [update, patch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io, dra.internal]
  resources: [resourceclasses]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [list, watch]
{{- end }}
