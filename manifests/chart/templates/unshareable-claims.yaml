{{- if semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version }}
{{- $policy := dict "root" $ "name" "unshareable-claims" }}
# Enforces an allocator's shareable=False for every scheduler, as the API server did up to 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "dra.clusterMetadata" $policy | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [resourceclaims/status]
  matchConditions:
    # A claim that was shared before this policy came can still lose its pods.
    - name: gains-a-further-consumer
      expression: >-
        size(dyn(object).?status.?reservedFor.orValue([])) > 1
        && size(dyn(object).status.reservedFor) > size(dyn(oldObject).?status.?reservedFor.orValue([]))
  variables:
    - name: configs
      expression: dyn(object).status.?allocation.?devices.?config.orValue([])
    # Only the first config, and only FromClass, is the controller's own.
    - name: allocation
      expression: >-
        size(variables.configs) > 0 && variables.configs[0].source == "FromClass"
        ? variables.configs[0].?opaque.?parameters.orValue({}) : dyn({})
  validations:
    - expression: >-
        variables.allocation.?apiVersion.orValue("") != "dra.internal/v1alpha1"
        || variables.allocation.?kind.orValue("") != "NegotiatedAllocation"
        || variables.allocation.?shareable.orValue(true) != false
      message: the claim is in use by another pod, and cannot be shared
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "dra.clusterMetadata" $policy | nindent 2 }}
spec:
  policyName: {{ include "dra.name" $policy }}
  validationActions: [Deny]
{{- end }}
