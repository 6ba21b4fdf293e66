# Settings for machine.xml. `berth topology --topology machine.xml` shows the ids for the selectors.
apiVersion: berth.dev/v1alpha1
kind: BerthConfiguration
reservedSystemCPUs: "0-1"
memoryManagerPolicy: Static
reservedMemory:
  - numaNode: 0
    limits: {memory: 1Gi}
topologyManagerPolicy: single-numa-node
devices:
  - name: example.com/gpu
    pci: {vendor: "10de", class: "0302"}
  - name: example.com/nic
    pci: {vendor: "15b3", device: "101d"}
