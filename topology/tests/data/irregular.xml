<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<!-- A made-up machine with many of the oddities of real ones. CPU 3 is offline, and only CPU 0 is allowed. -->
<topology version="2.0">
  <object type="Machine" cpuset="0x00000003,0x00000037" allowed_cpuset="0x00000001">
    <object type="Package" os_index="8442" complete_cpuset="0x0000003f">
      <object type="NUMANode" os_index="72" local_memory="68719476736"/>
      <object type="L3Cache" os_index="4">
        <object type="NUMANode" os_index="8" local_memory="8589934592">
          <page_type size="4096" count="1835008"/>
          <page_type size="65536" count="0"/>
          <page_type size="2097152" count="512"/>
        </object>
        <object type="NUMANode" os_index="255" subtype="GPUMemory" local_memory="17179869184"/>
        <object type="Core">
          <object type="PU" os_index="0"/>
          <object type="PU" os_index="4"/>
        </object>
        <object type="Core">
          <object type="PU" os_index="1"/>
          <object type="PU" os_index="5"/>
        </object>
      </object>
      <object type="L3Cache" os_index="6">
        <object type="NUMANode" os_index="1"/>
        <object type="Core" complete_cpuset="0x0000000c">
          <object type="PU" os_index="2"/>
        </object>
      </object>
    </object>
    <!-- No NUMA node, cache or cores. -->
    <object type="Package" os_index="36">
      <object type="PU" os_index="32"/>
      <object type="PU" os_index="33"/>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="4" kind="5" indexing="os">
    <indexes>8 1 72 255</indexes>
    <u64values>10 12 17 80 13 10 17 80</u64values>
    <u64values>17 17 10 80 80 80 80 10</u64values>
  </distances2>
  <cpukind cpuset="0x00000033">
    <info name="FrequencyMaxMHz" value="5000"/>
  </cpukind>
  <cpukind cpuset="0x00000003,0x00000004">
    <info name="FrequencyMaxMHz" value="3900"/>
  </cpukind>
</topology>
