# docs/kubernetes.md is the manual.

# Required: where you pushed the image that the Dockerfile builds, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: [] # names

# The settings of docs/configuration.md without TEXTBLIND_, for servers and workers alike.
settings:
  SHUTDOWN_GRACE: 30

# The keys are ADMIN_TOKEN, API_KEY, API_KEYS, HF_TOKEN, REDIS_PASSWORD and REDIS_URL.
# ADMIN_TOKEN and REDIS_PASSWORD are generated if they are in neither place. With REDIS_URL the chart runs no Redis.
secrets:
  given: {}
  existing:
    name: ""
    keys: [] # those to read from it

# Seconds after which a rollout that waits for a pod counts as failed. A first start downloads the model, and may mine.
firstStartSeconds: 1800

server:
  replicas: 2
  host: 0.0.0.0 # "::" where pods have IPv6 addresses
  gpus: 0
  resources:
    requests: {cpu: 2, memory: 6Gi}
    limits: {cpu: 2, memory: 6Gi} # the model's threads follow the CPU limit
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  podAnnotations: {}
  scheduling: {} # affinity, nodeSelector, priorityClassName, runtimeClassName, tolerations, topologySpreadConstraints

worker:
  replicas: 1
  gpus: 0
  resources:
    requests: {cpu: 250m, memory: 6Gi} # mining yields the CPU to serving
    limits: {cpu: 2, memory: 6Gi}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # jobs wait in Redis, so no spare memory or GPU is needed
  podAnnotations: {}
  scheduling: {}

gpuResource: nvidia.com/gpu
clusterDomain: cluster.local

# For servers and workers.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001

# With neither `create` nor `existingClaim`, each pod downloads the model for itself.
modelCache:
  create: false
  existingClaim: ""
  size: 10Gi
  storageClass: ""
  accessMode: ReadWriteMany

redis:
  image: redis:7.4-alpine
  size: 2Gi
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 1Gi}
    limits: {memory: 1Gi}
  podSecurityContext:
    runAsUser: 999
    runAsGroup: 999
    fsGroup: 999
  scheduling: {}

service:
  type: ClusterIP
  port: 8000
  annotations: {}

ingress:
  enabled: false
  className: ""
  hosts: []
  tls: true
  tlsSecret: "" # by default NAME-tls
  annotations: {}
  allowWithoutKey: false

autoscaler:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

alerts:
  enabled: false
  labels: {}
