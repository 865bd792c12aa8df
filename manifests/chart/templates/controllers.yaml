{{- define "dra.controllerRules" }}
{{ include "dra.allocatingRules" . }}
- apiGroups: [resource.k8s.io, dra.internal]
  resources: [podschedulingcontexts]
  verbs: [get, list, watch, patch]
- apiGroups: [resource.k8s.io, dra.internal]
  resources: [podschedulingcontexts/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods, nodes, configmaps]
  verbs: [get, list, watch]
# For an allocator's `report_failure` with `replace_pod`.
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- range .parameterResources }}
{{- $parts := splitn "." 2 . }}
- apiGroups: [{{ $parts._1 | quote }}]
  resources: [{{ $parts._0 | quote }}]
  verbs: [get, list, watch]
{{- end }}
{{- end }}

{{- $byDriver := dict }}
{{- range $name, $values := include "dra.controllers" . | fromYaml }}
{{- with get $byDriver $values.driver }}
{{- fail (printf "controllers.%s and controllers.%s both have the driver %s. Keep one." . $name $values.driver) }}
{{- end }}
{{- $_ := set $byDriver $values.driver $name }}
{{- /* With this section, the controller refuses to start if the allocator has another driver. */}}
{{- $config := merge (deepCopy ($values.config | default dict)) (dict "allocators" (dict $values.driver dict)) }}
{{- /*
Running calls get the allocator's time-out to finish, and the process 30 s more. The chart cannot
see a time-out that only the class sets, but the process exits as soon as its calls have ended.
*/}}
{{- $timeout := dig "allocators" $values.driver "timeoutSeconds" nil $config | default 600 }}
{{- include "dra.server" (dict
  "root" $
  "name" (print "controller-" $name)
  "command" "controller"
  "args" (list (print "--allocator=" $values.allocator))
  "values" $values
  "config" $config
  "grace" (ceil $timeout | add 30)
  "annotations" (dict "dra.internal/driver" $values.driver)
  "lease" (print "dra-controller-" $values.driver)
  "rules" (include "dra.controllerRules" $values)
) }}
{{- end }}

{{- /* Only its controller can release a claim, so an upgrade must not take that away. */}}
{{- if .Release.IsUpgrade }}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items }}
{{- $driver := dig "metadata" "annotations" "dra.internal/driver" "" . }}
{{- $release := dig "metadata" "labels" "app.kubernetes.io/instance" "" . }}
{{- if and $driver (eq $release $.Release.Name) (not (hasKey $byDriver $driver)) }}
{{- range (lookup (print "resource.k8s.io/" (include "dra.resourceVersion" $)) "ResourceClaim" "" "").items }}
{{- if has (print $driver "/deletion-protection") (.metadata.finalizers | default list) }}
{{- fail (printf "These values drop the controller of %s, which still holds the claim %s/%s. Keep the controller until its claims are released; `dra doctor --uninstall` lists them." $driver .metadata.namespace .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
