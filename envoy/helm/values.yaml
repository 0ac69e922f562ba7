image:
  # Required. No image is published: build envoy/Dockerfile and push it to your registry.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. The gateway's configuration, written here or given with --set-file config=FILE.
# An upgrade that changes only this is applied live, and restarts no pod.
config:

# A Secret whose entries appear as files in /etc/fusebox/keys, for api_key_file. A change is followed live.
keysSecret: ""
# A Secret whose entries become variables, for the settings that end in _env. A change needs a restart.
envSecret: ""
# Serve without tenants' keys, so that whatever can reach the Service spends your money.
allowAnonymous: false

# The default is 2, or 1 where config has budgets and there is no fleet to share them.
replicas:
# Envoy's worker threads. Keep it at the number of cores that a pod may use.
workers: 2
# How long requests in flight may take to finish when a pod stops.
drainSeconds: 60
# The disruption budget: how many pods a node's drain may stop at once.
maxUnavailable: 1

# The volume on which a single pod keeps the spend of its budgets. It outlives the release.
state:
  size: 1Gi
  # The default is the cluster's.
  storageClassName: ""

# Shares breakers, limits and spend through your Redis. Several pods need it to keep a budget.
fleet:
  # A Secret that holds the redis:// or rediss:// URL. Naming one turns the fleet on.
  secret: ""
  key: url

# A PodMonitor for the Prometheus Operator. The stats need no key and show each tenant's spend, so a NetworkPolicy
# admits only `from` to them.
monitor:
  enabled: false
  interval: 15s
  labels: {}
  from:
  - namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: monitoring

service:
  type: ClusterIP
  port: 80
  annotations: {}

resources:
  requests:
    cpu: 500m
    memory: 512Mi

# An existing account, for a cloud's workload identity.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
