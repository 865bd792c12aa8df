{{/*
kube-scheduler makes and allocates the claim for an extended resource in one step, which the fence
denies. So a pod that asks for one is given to our scheduler when it is created.

Admission cannot see slices, so a DeviceClass counts as a driver's if a selector has that name in
quotes, or if it has no selector. dra/kube/pod_routing.py has the same rule.
*/}}

{{/* The version in which the cluster has the policy's API, or nothing. */}}
{{- define "dra.mutatingVersion" -}}
{{- if semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version }}admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}admissionregistration.k8s.io/v1beta1
{{- end }}
{{- end }}

{{/* Fails if a fence that is not there yet would leave pods of kube-scheduler pending. */}}
{{- define "dra.refuseToStrandPods" }}
{{- $fence := lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" (include "dra.name" (dict "root" $ "name" "fence")) }}
{{- $fenced := dig "metadata" "annotations" "dra.internal/owned-drivers" "" $fence | splitList "," }}
{{- $resources := list }}
{{- range $driver := .Values.ownedDrivers }}
{{- range ternary list (lookup "resource.k8s.io/v1" "DeviceClass" "" "").items (has $driver $fenced) }}
{{- $selectors := .spec.selectors | default list }}
{{- $text := toJson $selectors | replace "\\\"" "'" }}
{{- if and .spec.extendedResourceName (or (not $selectors) (contains (squote $driver) $text)) }}
{{- if not (include "dra.mutatingVersion" $) }}
{{- fail (printf "Pods that ask for %s (DeviceClass %s) would stay pending behind the fence of %s, since this cluster has no MutatingAdmissionPolicy to give them to dra. Enable the feature gate MutatingAdmissionPolicy and --runtime-config=admissionregistration.k8s.io/v1beta1=true on the API server. Or give such pods the schedulerName of dra's scheduler yourself, and set allowStrandedPods." .spec.extendedResourceName .metadata.name $driver) }}
{{- end }}
{{- $resources = concat $resources (list .spec.extendedResourceName (print "deviceclass.resource.kubernetes.io/" .metadata.name)) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $resources }}
{{- $waiting := dict }}
{{- range $pod := (lookup "v1" "Pod" "" "").items }}
{{- if and (not .spec.nodeName) (not .metadata.deletionTimestamp) (eq .spec.schedulerName "default-scheduler") (eq .status.phase "Pending") }}
{{- range concat .spec.containers (.spec.initContainers | default list) }}
{{- range $name, $amount := dig "resources" "requests" dict . }}
{{- if and (has $name $resources) (ne (toString $amount) "0") }}
{{- $_ := set $waiting (print $pod.metadata.namespace "/" $pod.metadata.name) true }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- with keys $waiting | sortAlpha }}
{{- fail (printf "%d pod(s) of kube-scheduler wait for extended resources of ownedDrivers, and would stay pending behind the fence: %s. Wait until they are bound. Or set allowStrandedPods, and afterwards delete the pods that `dra doctor` lists: their successors go to dra." (len .) (slice . 0 (min 5 (len .)) | join ", ")) }}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Values.ownedDrivers (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) }}
{{- if not .Values.allowStrandedPods }}
{{- include "dra.refuseToStrandPods" $ }}
{{- end }}
{{- with $version := include "dra.mutatingVersion" $ }}
{{- $policy := dict "root" $ "name" "extended-resources" }}
{{- $profiles := dig "config" "profiles" list ($.Values.scheduler | default dict) | default (list dict) }}
{{- $scheduler := dig "schedulerName" "dra-scheduler" (first $profiles) }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "dra.clusterMetadata" $policy | nindent 2 }}
  annotations:
    dra.internal/owned-drivers: {{ join "," $.Values.ownedDrivers | quote }}
spec:
  # It sees every pod of the cluster, and must never keep one from being created.
  failurePolicy: Ignore
  # A webhook may add the resource.
  reinvocationPolicy: IfNeeded
  paramKind: {apiVersion: resource.k8s.io/v1, kind: DeviceClass}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: waits-for-kube-scheduler
      expression: >-
        object.spec.?schedulerName.orValue("") == "default-scheduler"
        && object.spec.?nodeName.orValue("") == ""
    - name: class-of-an-owned-driver
      expression: >-
        size(params.spec.?selectors.orValue([])) == 0
        || params.spec.selectors.exists(selector, {{ toJson $.Values.ownedDrivers }}.exists(driver,
          ["'", '"'].exists(quote, selector.cel.expression.contains(quote + driver + quote))))
    - name: asks-for-the-class
      expression: >-
        [
          string(params.spec.?extendedResourceName.orValue("")),
          "deviceclass.resource.kubernetes.io/" + string(params.metadata.name)
        ].exists(name,
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
            container.?resources.?limits[?name].orValue("0") != "0"
            || container.?resources.?requests[?name].orValue("0") != "0"))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "add", path: "/spec/schedulerName", value: {{ toJson $scheduler }}}]
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "dra.clusterMetadata" $policy | nindent 2 }}
spec:
  policyName: {{ include "dra.name" $policy }}
  # Every class, since vendors' classes carry no label of ours.
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
{{- end }}
{{- end }}
