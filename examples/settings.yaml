# Settings for machine.xml: two sockets, each a NUMA node with 8 cores, 32Gi of memory and some hugepages.
apiVersion: berth.dev/v1alpha1
kind: BerthConfiguration
cpuManagerPolicy: static
cpuManagerPolicyOptions:
  full-pcpus-only: true
reservedSystemCPUs: "0-1"
memoryManagerPolicy: Static
reservedMemory:
  - numaNode: 0
    limits: {memory: 1Gi}
topologyManagerPolicy: single-numa-node
topologyManagerScope: pod
