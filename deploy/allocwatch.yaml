# Rendered from deploy/chart by deploy/render. Do not edit.
---
# Source: allocwatch/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "allocwatch"
  labels:
    app.kubernetes.io/instance: allocwatch
    app.kubernetes.io/name: allocwatch
    app.kubernetes.io/version: 0.1.0
    pod-security.kubernetes.io/enforce: privileged
---
# Source: allocwatch/templates/resourcequota.yaml
# Some clusters, such as GKE's, admit a system priority class only where a quota names it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: allocwatch
  labels:
    app.kubernetes.io/instance: allocwatch
    app.kubernetes.io/name: allocwatch
    app.kubernetes.io/version: 0.1.0
  namespace: "allocwatch"
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]
---
# Source: allocwatch/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: allocwatch
  labels:
    app.kubernetes.io/instance: allocwatch
    app.kubernetes.io/name: allocwatch
    app.kubernetes.io/version: 0.1.0
  namespace: "allocwatch"
automountServiceAccountToken: false
---
# Source: allocwatch/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allocwatch
  labels:
    app.kubernetes.io/instance: allocwatch
    app.kubernetes.io/name: allocwatch
    app.kubernetes.io/version: 0.1.0
rules:
  # Capacity and Allocatable.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Names and requests. The agent asks for its own node's pods; RBAC cannot express that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # The kubelet's settings and disk figures. Never nodes/proxy, which also allows exec.
  - apiGroups: [""]
    resources: [nodes/configz, nodes/stats]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: allocwatch/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: allocwatch
  labels:
    app.kubernetes.io/instance: allocwatch
    app.kubernetes.io/name: allocwatch
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: allocwatch
subjects:
  - kind: ServiceAccount
    name: allocwatch
    namespace: "allocwatch"
---
# Source: allocwatch/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: allocwatch
  labels:
    app.kubernetes.io/instance: allocwatch
    app.kubernetes.io/name: allocwatch
    app.kubernetes.io/version: 0.1.0
  namespace: "allocwatch"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: allocwatch
      app.kubernetes.io/instance: "allocwatch"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: allocwatch
        app.kubernetes.io/name: allocwatch
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: allocwatch
      automountServiceAccountToken: true
      enableServiceLinks: false
      hostPID: true
      hostNetwork: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
        - operator: Exists
      # No pod starts with a hostPath that the node cannot create, whatever its type. So the agent
      # mounts a link, which leads to /dev/null where the disk is read-only or full.
      initContainers:
        - name: history-folder
          image: "allocwatch:0.1.0"
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              target=$1 folder=/parent/${1##*/}
              test -L "$folder" || mkdir -p "$folder" || target=/dev/null
              ln -sfT "$target" "/links/$2"
            - sh
            - "/var/lib/allocwatch"
            - "allocwatch.allocwatch"
          resources:
            limits:
              memory: 384Mi
            requests:
              cpu: 100m
              memory: 96Mi
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
            runAsUser: 0
          volumeMounts:
            - name: history-parent
              mountPath: /parent
            - name: history-links
              mountPath: /links
      containers:
        - name: allocwatch
          image: "allocwatch:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --root=/host
            - --listen=:9753
            - --interval=5
            - --metrics-level=default
            - --source=auto
            - --starved-after=0.1
            - --api
            - --events
            - --state-dir=/var/lib/allocwatch
            - --state-size=512Mi
            - --state-age=7d
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9753
          # On a starved node, compiling and answering are both slow; a restart would not help.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            limits:
              memory: 384Mi
            requests:
              cpu: 100m
              memory: 96Mi
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
            runAsUser: 0
          volumeMounts:
            - name: cgroup
              mountPath: /host/sys/fs/cgroup
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: pod-logs
              mountPath: /host/var/log/pods
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: proc
              mountPath: /host/proc
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: tmp
              mountPath: /tmp
            - name: history
              mountPath: /var/lib/allocwatch
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: proc
          hostPath: {path: /proc, type: Directory}
        - name: pod-logs
          hostPath: {path: "/var/log/pods", type: Directory}
        - name: history
          hostPath: {path: "/run/allocwatch/allocwatch.allocwatch"}
        - name: history-links
          hostPath: {path: /run/allocwatch, type: DirectoryOrCreate}
        - name: history-parent
          hostPath: {path: "/var/lib", type: DirectoryOrCreate}
        # In memory, so that the agent can start on a node whose disk is full.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
