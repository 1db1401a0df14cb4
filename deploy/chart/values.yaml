image:
  # No image is published. Build deploy/Containerfile, push it, and name it here.
  repository: allocwatch
  tag: ""  # default: the chart's appVersion
  digest: ""  # sha256:...; it takes the place of the tag
  pullPolicy: IfNotPresent
  pullSecrets: []  # [{name: my-registry}]

port: 9753
# Seconds between samples.
interval: 5
# default: slices, daemons, and pods that were lately culprits or victims. pods: every pod.
metricsLevel: default
# auto falls back to cgroupfs counters where BPF cannot load; bpf fails instead.
source: auto
# Seconds of waiting for a CPU, per second, from which a consumer counts as starved.
starvedAfter: 0.1
extraArgs: []

api:
  # When false there is no token and no RBAC. Pods are then named from /var/log/pods, and their
  # requests are estimated.
  enabled: true
  # Create a Kubernetes Event for each OOM incident.
  events: true
  # Whom a pod's Events may name: those of its "namespace", or "all". The Node's name all.
  eventNames: namespace
  # A ConfigMap whose ca.crt verifies the kubelets' serving certificates, if the cluster CA does not.
  kubeletCAConfigMap: ""

# History on each node's disk, which outlives the agent's pod and a reboot. Uninstalling leaves it.
history:
  enabled: true
  # A folder of its own. It is created if need be, and must belong to root.
  path: /var/lib/allocwatch
  # At 110 pods this holds about a day of every sample, and the rest of a week thinned.
  size: 512Mi
  age: 7d

# A copy of that history in object storage, which outlives the node. It is off until there is a URL.
archive:
  # s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX. Give each cluster its own prefix.
  url: ""
  # Settings that are no secret: {AWS_REGION: eu-west-1, AWS_ENDPOINT: https://minio.example}
  env: {}
  # Without workload identity: a Secret whose keys become the environment, such as
  # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secret: ""

serviceAccount:
  # For workload identity: {eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/allocwatch}
  annotations: {}

# The kubelet's podLogsDir.
podLogsDir: /var/log/pods
# Serve on the node's own addresses, so that metrics do not depend on the pod network.
hostNetwork: false

# docs/evidence.md has what the agent takes. The limit is for compiling the BPF programs at start.
# On a full node the CPU request is all that it gets, so that is twice its use at 1,100 pods.
# There is no CPU limit: a throttled agent would sample late just when the node is busy.
resources:
  requests:
    cpu: 100m
    memory: 96Mi
  limits:
    memory: 384Mi

# Each key replaces the container's own: privileged, runAsUser: 0, readOnlyRootFilesystem.
# With {privileged: false} the container gets named capabilities; docs/security.md lists them.
securityContext: {}
podSecurityContext: {}

# This class keeps the agent from being evicted or OOM-killed in the incident that it should report.
priorityClassName: system-node-critical
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            # Fargate runs neither DaemonSets nor privileged pods.
            - key: eks.amazonaws.com/compute-type
              operator: NotIn
              values: [fargate]
            # Nor do AKS's virtual nodes, whose taint the toleration above would let through.
            - key: type
              operator: NotIn
              values: [virtual-kubelet]
maxUnavailable: 10%

# Added to every object.
extraLabels: {}
podLabels: {}
podAnnotations: {}

# These two need the Prometheus Operator. Set the labels that your Prometheus selects on.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # These follow the chart's own, which puts the node's name into `instance`.
  relabelings: []
  metricRelabelings: []
prometheusRule:
  enabled: false
  labels: {}
  # Where you serve docs/runbook.md. Each alert then has a runbook_url that leads to its section.
  runbookUrl: ""
  # The label that tells clusters apart, where one Prometheus holds several.
  clusterLabel: cluster
  # Added to every alert.
  alertLabels: {}
  # By name: {AllocwatchPodsStarved: {enabled: false}, AllocwatchStalled: {for: 30m, labels: {}}}
  alerts: {}

viewer:
  # Who may use `kubectl allocwatch`, without exec: [{kind: Group, name: oncall}].
  # With none, the role is not created.
  subjects: []

# A ConfigMap with the Grafana dashboard, for Grafana's sidecar to load.
dashboard:
  enabled: false
  # Where the sidecar looks, if not in the release's namespace.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}  # {grafana_folder: Nodes}

networkPolicy:
  enabled: false
  # Who may reach the port. It has no effect with hostNetwork.
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

openshift:
  # Create a SecurityContextConstraints for the agent's service account.
  scc: false

# Render the Namespace too, labelled to admit privileged pods. For `helm template` only.
createNamespace: false
