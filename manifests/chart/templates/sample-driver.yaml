{{- define "dra.sampleDriverRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [list, watch, create, update, delete]
{{- end }}

{{- if .Values.sampleDriver.enabled }}
{{- $driver := dict "root" $ "name" "sample-driver" "rules" (include "dra.sampleDriverRules" .) }}
{{- $version := include "dra.resourceVersion" . }}
{{- $node := dict "name" "NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName")) }}
{{- include "dra.account" $driver }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "dra.metadata" $driver | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "dra.selector" $driver | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "dra.selector" $driver | nindent 8 }}
    spec:
      serviceAccountName: {{ include "dra.name" $driver }}
      priorityClassName: system-node-critical
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector: {kubernetes.io/os: linux}
      # A pod cannot finish terminating while its driver is gone.
      tolerations: [{operator: Exists}]
      containers:
        - name: driver
          image: {{ .Values.image | quote }}
          command: [python, -m, dra_example]
          args: {{ append (.Values.sampleDriver.args | default list) "--listen=:8080" | toJson }}
          env:
            {{- include "dra.env" (dict "root" $ "env" (list $node)) | nindent 12 }}
          {{- include "dra.probes" . | nindent 10 }}
          resources:
            requests: {cpu: 10m, memory: 160Mi}
          securityContext:
            runAsUser: 0  # the owner of the kubelet's folders
            {{- include "dra.containerSecurity" . | nindent 12 }}
          # At the host's paths, since the driver passes paths on to the kubelet and the runtime.
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/plugins}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: cdi, mountPath: /var/run/cdi}
      volumes:
        - name: plugins
          hostPath: {path: /var/lib/kubelet/plugins, type: Directory}
        - name: registry
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
---
{{- if eq $version "v1alpha3" }}
# On 1.31 it is the claim that names the driver, in spec.controller.
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceClass
spec: {}
{{- else }}
apiVersion: {{ eq $version "v1alpha2" | ternary "resource.k8s.io/v1alpha2" "dra.internal/v1alpha1" }}
kind: ResourceClass
driverName: fabric.example.com
{{- end }}
metadata:
  name: fabric.example.com
{{- if ne $version "v1alpha2" }}
---
apiVersion: resource.k8s.io/{{ $version }}
kind: DeviceClass
metadata:
  name: accel.example.com
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "accel.example.com" &&
          device.attributes["accel.example.com"].profile == "whole"
{{- end }}
{{- end }}
