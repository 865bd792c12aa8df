{{- if ne .Release.Namespace "kube-system" }}
# GKE admits pods of these classes outside kube-system only if a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "dra.metadata" (dict "root" $ "name" "critical-pods") | nindent 2 }}
spec:
  # In effect no limit, since the sample driver has a pod on every node.
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-cluster-critical, system-node-critical]
{{- end }}
