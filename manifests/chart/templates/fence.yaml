{{/*
The scheduler relies on a policy only while its stored spec has the digest in its annotation, so
this spells out every field that the API server would default. dra/kube/fence.py knows the message.
*/}}
{{- define "dra.fenceSpec" }}
{{- $allocators := dict }}
{{- range $driver, $account := .Values.externalControllers }}
{{- $_ := set $allocators $driver (print "system:serviceaccount:" (replace "/" ":" $account)) }}
{{- end }}
{{- range $name, $values := include "dra.controllers" . | fromYaml }}
{{- $_ := set $allocators $values.driver (include "dra.user" (dict "root" $ "name" (print "controller-" $name) "values" $values)) }}
{{- end }}
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      # Creating or updating the claim itself never changes its status.
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [resourceclaims/status]
        scope: "*"
  matchConditions:
    # The scheduler learns that the fence is in force from the denial of its own dry run.
    - name: not-the-scheduler
      expression: request.dryRun || request.userInfo.username != {{ include "dra.user" (dict "root" $ "name" "scheduler" "values" $.Values.scheduler) | toJson }}
    - name: allocated
      expression: has(object.status) && has(object.status.allocation)
  variables:
    # What the claim holds before and after, in the shapes of all versions. Whatever names a driver
    # is here: the results, 1.31's controller, and the driverName and handles of 1.29 and 1.30.
    {{- range $name, $claim := dict "before" "oldObject" "after" "object" }}
    - name: {{ $name }}
      expression: >-
        dyn({{ $claim }}).?status.?allocation.?devices.?results.orValue([])
        + dyn({{ $claim }}).?status.?allocation.?resourceHandles.orValue([])
        + (dyn({{ $claim }}).?status.?allocation.hasValue() ? [
          dyn({"driver": dyn({{ $claim }}).status.allocation.?controller.orValue("")}),
          dyn({"driver": dyn({{ $claim }}).status.?driverName.orValue("")})
        ] : [])
    {{- end }}
    - name: controllers
      expression: {{ printf "dyn(%s)" (toJson $allocators) | quote }}
    - name: forbidden
      expression: >-
        {{ toJson .Values.ownedDrivers }}.filter(driver,
          variables.controllers[?driver].orValue("") != request.userInfo.username
          && variables.after.exists(held, held.?driver.orValue(held.?driverName.orValue("")) == driver))
  validations:
    - expression: variables.after == variables.before || size(variables.forbidden) == 0
      messageExpression: >-
        "only dra allocates the devices of " + variables.forbidden[0]
        + "; if the pod stays pending, run dra explain on it"
      reason: Forbidden
{{- end }}

{{- if .Values.ownedDrivers }}
{{- $fence := dict "root" $ "name" "fence" }}
{{- $version := "admissionregistration.k8s.io/v1" }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $version = "admissionregistration.k8s.io/v1beta1" }}
{{- if not (.Capabilities.APIVersions.Has $version) }}
{{- fail "ownedDrivers needs admission policies, which Kubernetes 1.29 serves only with the feature gate ValidatingAdmissionPolicy and --runtime-config=admissionregistration.k8s.io/v1beta1=true. Enable them, or leave ownedDrivers empty." }}
{{- end }}
{{- end }}
apiVersion: {{ $version }}
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "dra.clusterMetadata" $fence | nindent 2 }}
    dra.internal/fence: "true"
  annotations:
    dra.internal/owned-drivers: {{ join "," .Values.ownedDrivers | quote }}
    dra.internal/spec-sha256: {{ include "dra.fenceSpec" $ | fromYaml | toRawJson | sha256sum | quote }}
spec:
  {{- include "dra.fenceSpec" $ }}
---
apiVersion: {{ $version }}
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "dra.clusterMetadata" $fence | nindent 2 }}
    dra.internal/fence: "true"
spec:
  policyName: {{ include "dra.name" $fence }}
  validationActions: [Deny]
{{- end }}
