<?xml version="1.0" encoding="UTF-8"?>
<!-- A made-up machine, with only the attributes that berth reads. Each socket has two GPUs; the NICs are on the second. -->
<topology version="2.0">
  <object type="Machine">
    <object type="Package" os_index="0">
      <object type="NUMANode" os_index="0" local_memory="34359738368"/>
      <object type="Core"><object type="PU" os_index="0"/><object type="PU" os_index="1"/></object>
      <object type="Core"><object type="PU" os_index="2"/><object type="PU" os_index="3"/></object>
      <object type="Core"><object type="PU" os_index="4"/><object type="PU" os_index="5"/></object>
      <object type="Core"><object type="PU" os_index="6"/><object type="PU" os_index="7"/></object>
      <object type="Bridge">
        <object type="PCIDev" pci_busid="0000:00:17.0" pci_type="0106 [8086:a182]"/>
        <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0300 [1a03:2000]">
          <object type="OSDev" name="card0"/>
        </object>
        <object type="PCIDev" pci_busid="0000:18:00.0" pci_type="0302 [10de:1eb8]">
          <object type="OSDev" name="cuda0"/>
        </object>
        <object type="PCIDev" pci_busid="0000:19:00.0" pci_type="0302 [10de:1eb8]">
          <object type="OSDev" name="cuda1"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1">
      <object type="NUMANode" os_index="1" local_memory="34359738368"/>
      <object type="Core"><object type="PU" os_index="8"/><object type="PU" os_index="9"/></object>
      <object type="Core"><object type="PU" os_index="10"/><object type="PU" os_index="11"/></object>
      <object type="Core"><object type="PU" os_index="12"/><object type="PU" os_index="13"/></object>
      <object type="Core"><object type="PU" os_index="14"/><object type="PU" os_index="15"/></object>
      <object type="Bridge">
        <object type="PCIDev" pci_busid="0000:86:00.0" pci_type="0302 [10de:1eb8]">
          <object type="OSDev" name="cuda2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:87:00.0" pci_type="0302 [10de:1eb8]">
          <object type="OSDev" name="cuda3"/>
        </object>
        <object type="Bridge">
          <object type="PCIDev" pci_busid="0000:af:00.0" pci_type="0200 [15b3:101d]">
            <object type="OSDev" name="eth0"/>
            <object type="OSDev" name="mlx5_0"/>
          </object>
          <object type="PCIDev" pci_busid="0000:af:00.1" pci_type="0200 [15b3:101d]">
            <object type="OSDev" name="eth1"/>
            <object type="OSDev" name="mlx5_1"/>
          </object>
        </object>
      </object>
    </object>
    <!-- The firmware does not say where this drive is. -->
    <object type="Bridge">
      <object type="PCIDev" pci_busid="0000:d8:00.0" pci_type="0108 [144d:a80a]">
        <object type="OSDev" name="nvme0n1"/>
      </object>
    </object>
  </object>
</topology>
