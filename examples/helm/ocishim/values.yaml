# docs/chart.md has the steps around these values.

# As a subchart, name this in the dependency's `condition`. See `state` before you switch it off.
enabled: true

# With "absent", each node loses ocishim as soon as no pod needs it there.
state: present

# Change nothing on the nodes, and only report. Set watch.enabled too.
observeOnly: false

# The key of a taint with which your nodes join. Each loses it once its handler works.
startupTaint: ""

image:
  repository: localhost/ocishim-installer # Where you pushed the image.
  tag: "" # The chart's version by default.
  digest: "" # Such as sha256:..., which wins over the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The pods need the privileged Pod Security level, which a namespace of your own must have too.
namespace: ocishim
createNamespace: true

# Groups of nodes that differ. Each has a `name`, a `nodeSelector`, and its own values for any of
# state, observeOnly, image, the pods' settings below, distribution, containerdConfig, defaultHandler,
# commandFolder, install, restart and checkSeconds. With pools, only their nodes get ocishim.
pools: []
# - name: radio
#   nodeSelector: {example.com/role: radio}
#   install: {auto: true}

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists # Real-time nodes are often tainted; the selector decides.
    effect: NoSchedule
affinity: {} # The same for all pools.
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
supplementalGroups: [] # The gid= of a /proc that is mounted with hidepid.
# By default one node at a time; all at once for a removal, or with restart.policy=manual.
updateStrategy: {}
resources: # Of the installer. With a CPU limit it would be slow, and might become Guaranteed.
  requests:
    cpu: 10m
    memory: 48Mi
  limits:
    memory: 512Mi

# k3s, rke2, k0s or microk8s. Leave it empty for a containerd that runs by itself.
distribution: ""
# containerd's main config, if it is not where the distribution keeps it.
containerdConfig: ""
# Whether pods that have no RuntimeClass pass through ocishim too.
defaultHandler: false
# Where the node gets the `ocishim` command: /usr/local/bin, /opt/bin, or empty for nowhere.
commandFolder: /usr/local/bin

# The options of `ocishim install`. An empty one keeps its default.
install:
  auto: false # Protect every pod that passes through ocishim, with no annotation.
  runtime: "" # The default handler's runtime by default.
  prefix: /opt/ocishim
  name: ocishim-runtime
  python: "" # The node's by default, or else the image's.
  isolatedFrom: ""
  isolated: ""
  housekeeping: ""
  sharedCpus: "" # A list, or auto.
  defaultTransition: ""
  defaultExecCpus: ""
  deadline: ""

# containerd must restart once to load the handler.
restart:
  policy: auto # With "manual", each node waits for you to restart it, or to allow that.
  atOnce: 1 # How many nodes may restart at one time; 0 for all.
  pauseSeconds: 0 # The wait between one node's restart and the next one's.

# How often the installer looks for drift.
checkSeconds: 60

admission:
  enabled: true # Check the annotations of pods and of their templates.
  mode: deny # With "warn" nothing is rejected, whatever sharedNamespaces says.
  sharedNamespaces: [] # If not empty, only pods in these may ask for shared or auto.

# `ocishim watch` on each node; see docs/monitoring.md.
watch:
  enabled: false
  port: 9742
  authentication: true # A scraper must send the token in the Secret ocishim-watch.
  resources:
    requests:
      cpu: 10m
      memory: 48Mi
    limits:
      memory: 512Mi
  # These two need the Prometheus Operator. Give them the labels that it selects.
  podMonitor: false
  alerts: false
  gapLimit: 1ms # A longer gap raises an alert: 10us, 20us, 50us, 100us, 1ms, 10ms or 100ms.
  labels: {}
