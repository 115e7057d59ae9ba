image:
  # Required. Build deploy/Dockerfile, and push it to a registry of your own.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Run `logmill cluster remove-node` on the highest ids before lowering this.
replicas: 3
# The first pods found the cluster, and later ones join it. Leave this and `shards` as they were at the install.
founders: 3
shards: 8

# A Secret with ca.crt, tls.crt and tls.key. A change takes effect without a restart.
tlsSecret: logmill-tls
# The users who may do anything.
admins: [admin]

# `--memory`. Keep the container's limit about half as much again.
memory: 2GiB
resources:
  requests: {cpu: "1", memory: 3Gi}
  limits: {memory: 3Gi}

storage:
  size: 50Gi
  # The cluster's default if empty.
  className: ""

# More flags of `logmill serve`, such as --allow-host=db.example.org.
extraArgs: []

# `required` never puts two pods in one topologyKey. `preferred` does if it must, as on a laptop.
antiAffinity: required
topologyKey: kubernetes.io/hostname
nodeSelector: {}
tolerations: []
podAnnotations: {}
clusterDomain: cluster.local
