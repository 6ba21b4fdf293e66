# Classes for ../devices/machine.xml, which has two GPUs on each NUMA node and its NICs on node 1.
apiVersion: berth.dev/v1alpha1
kind: BerthConfiguration
reservedSystemCPUs: "0-1"
memoryManagerPolicy: Static
placement: best-fit
classes:
  # Poll-mode threads on cores of their own beside the NIC, and the rest of the program on the shared pool.
  - name: dpdk
    namespaces: [telco]
    topologyManagerPolicy: single-numa-node
    siblingThreads: idle
    sharedCPUs: true
  # Whole cores, with the whole pod and its memory on as few NUMA nodes as it can ever have.
  - name: database
    selector:
      matchLabels: {app.kubernetes.io/component: database}
    cpuManagerPolicyOptions: {full-pcpus-only: true}
    topologyManagerPolicy: restricted
    topologyManagerScope: pod
  # CPUs for the data loaders beside each of the job's GPUs, and memory wherever they touch it.
  - name: training
    namespaces: [ml-*]
    cpuManagerPolicyOptions: {distribute-cpus-across-numa: true}
    memoryManagerPolicy: None
  - name: shared
    cpuManagerPolicy: none
    memoryManagerPolicy: None
devices:
  - name: example.com/gpu
    pci: {vendor: "10de", class: "0302"}
  - name: example.com/nic
    pci: {vendor: "15b3", device: "101d"}
