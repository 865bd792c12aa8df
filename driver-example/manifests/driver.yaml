# The sample driver on every node. Set the image, and the arguments that select your hardware.
apiVersion: v1
kind: Namespace
metadata:
  name: dra-example
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for hostPath volumes
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: dra-example, namespace: dra-example}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: dra-example}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: dra-example}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dra-example}
subjects:
  - {kind: ServiceAccount, name: dra-example, namespace: dra-example}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: dra-example, namespace: dra-example}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dra-example}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dra-example}
    spec:
      serviceAccountName: dra-example
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      # A pod cannot finish terminating while its driver is gone.
      tolerations: [{operator: Exists}]
      containers:
        - name: driver
          image: dra-controller:0.1.0
          command: [python, -m, dra_example]
          args: [--simulate=4, "--listen=:8080"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: 8080}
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
          resources:
            requests: {cpu: 10m, memory: 160Mi}
          securityContext:
            runAsUser: 0  # the owner of the kubelet's folders
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
