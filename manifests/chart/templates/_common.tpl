{{/*
Most helpers take a program: a dict of `root` (the chart's context) and `name`, such as
"scheduler", with the further keys that each one lists.
*/}}

{{- define "dra.name" -}}
{{ .root.Release.Name }}-{{ .name }}
{{- end }}

{{- define "dra.selector" -}}
app.kubernetes.io/name: dra
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "dra.clusterMetadata" -}}
name: {{ include "dra.name" . }}
labels:
  {{- include "dra.selector" . | nindent 2 }}
{{- end }}

{{- define "dra.metadata" -}}
namespace: {{ .root.Release.Namespace | quote }}
{{ include "dra.clusterMetadata" . }}
{{- end }}

{{/* `values` is the program's section of the values, if it has one. */}}
{{- define "dra.accountName" -}}
{{ dig "serviceAccount" "name" "" (.values | default dict) | default (include "dra.name" .) }}
{{- end }}

{{- define "dra.user" -}}
system:serviceaccount:{{ .root.Release.Namespace }}:{{ include "dra.accountName" . }}
{{- end }}

{{/* The version of resource.k8s.io that has the cluster's claims. */}}
{{- define "dra.resourceVersion" -}}
{{- $minor := (semver .Capabilities.KubeVersion.Version).Minor | int }}
{{- if ge $minor 34 }}v1
{{- else if and (eq $minor 33) (not (.Capabilities.APIVersions.Has "resource.k8s.io/v1beta1")) }}v1beta2
{{- else if ge $minor 32 }}v1beta1
{{- else if eq $minor 31 }}v1alpha3
{{- else }}v1alpha2
{{- end }}
{{- end }}

{{/* The value `controllers` with the sample's added, as YAML. */}}
{{- define "dra.controllers" -}}
{{- $all := dict }}
{{- if .Values.sampleDriver.enabled }}
{{- $_ := set $all "fabric" (dict "allocator" "fabric" "driver" "fabric.example.com") }}
{{- end }}
{{- range $name, $values := .Values.controllers }}
{{- if $values }}{{ $_ := set $all $name $values }}{{ end }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* A program's variables, as a YAML list. `env` holds its own. The last of a name wins. */}}
{{- define "dra.env" -}}
{{- $tracing := list }}
{{- if .root.Values.jaeger.enabled }}
{{- $url := printf "http://%s-jaeger.%s.svc:9411/api/v2/spans" .root.Release.Name .root.Release.Namespace }}
{{- $tracing = list (dict "name" "OTEL_TRACES_EXPORTER" "value" "zipkin_json") (dict "name" "OTEL_EXPORTER_ZIPKIN_ENDPOINT" "value" $url) }}
{{- end }}
{{- $env := list }}
{{- $seen := dict }}
{{- range concat $tracing (.root.Values.env | default list) (.env | default list) | default list | reverse }}
{{- if not (hasKey $seen .name) }}{{ $env = prepend $env . }}{{ end }}
{{- $_ := set $seen .name true }}
{{- end }}
{{- toYaml $env }}
{{- end }}

{{- define "dra.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "dra.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* For a container that has --listen=:8080. */}}
{{- define "dra.probes" -}}
ports:
  - {name: metrics, containerPort: 8080}
# The event loop answers these, and reading a large cluster keeps it busy for a while.
startupProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}
