{{/*
Everything for one of dra's servers. Besides the keys of "dra.account":
  command      the subcommand, such as "scheduler"
  args         the options that only this program gets
  values       its section of the values
  config       its config file
  annotations  for its Deployment
  grace        its pods' grace period, unless the values give one
*/}}
{{- define "dra.server" }}
{{- $values := .values | default dict }}
{{- $config := toYaml (.config | default dict) }}
{{- include "dra.account" . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "dra.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "dra.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "dra.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "dra.metadata" . | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ dig "replicas" 2 $values | int }}
  selector:
    matchLabels:
      {{- include "dra.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "dra.selector" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- with omit ($values.podAnnotations | default dict) "dra.internal/config-digest" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        # The file is read only at start, so a change has to replace the pods.
        dra.internal/config-digest: {{ sha256sum $config | quote }}
    spec:
      serviceAccountName: {{ include "dra.accountName" . | quote }}
      terminationGracePeriodSeconds: {{ dig "terminationGracePeriodSeconds" (.grace | default 30) $values | int }}
      enableServiceLinks: false
      {{- with dig "priorityClassName" "system-cluster-critical" $values }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .root.Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- merge (dict) ($values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with $values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "dra.selector" . | nindent 14 }}
      securityContext:
        {{- include "dra.podSecurity" . | nindent 8 }}
      containers:
        - name: {{ .command }}
          image: {{ $values.image | default .root.Values.image | quote }}
          workingDir: /etc/dra
          command: [dra, {{ .command }}]
          args:
            - --config=config.yaml
            - --listen=:8080
            # The default, except in images that are built on 0.1.
            - --leader-elect
            {{- range concat .args ($values.args | default list) }}
            - {{ . | quote }}
            {{- end }}
          {{- with include "dra.env" (dict "root" .root "env" $values.env) | fromYamlArray }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with $values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "dra.probes" . | nindent 10 }}
          resources:
            {{- if $values.resources }}
            {{- toYaml $values.resources | nindent 12 }}
            {{- else }}
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
            {{- end }}
          securityContext:
            {{- include "dra.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: dra-config, mountPath: /etc/dra, readOnly: true}
            - {name: dra-tmp, mountPath: /tmp}
            {{- with $values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: dra-config
          configMap: {name: {{ include "dra.name" . }}}
        - name: dra-tmp
          emptyDir: {}
        {{- with $values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
