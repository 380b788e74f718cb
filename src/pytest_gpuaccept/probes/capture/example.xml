<?xml version="1.0" ?>
<!-- Made up, to show the product without a GPU. The second card's link has one lane of sixteen. -->
<nvidia_smi_log>
  <driver_version>570.00</driver_version>
  <cuda_version>12.8</cuda_version>
  <attached_gpus>2</attached_gpus>
  <gpu id="00000000:41:00.0">
    <product_name>Made-up Example GPU</product_name>
    <serial>EXAMPLE-0</serial>
    <uuid>GPU-00000000-0000-0000-0000-000000000000</uuid>
    <vbios_version>00.00.00.00.01</vbios_version>
    <gpu_recovery_action>None</gpu_recovery_action>
    <pci>
      <pci_gpu_link_info>
        <pcie_gen><max_link_gen>4</max_link_gen><current_link_gen>1</current_link_gen></pcie_gen>
        <link_widths><max_link_width>16x</max_link_width><current_link_width>16x</current_link_width></link_widths>
      </pci_gpu_link_info>
      <replay_counter>0</replay_counter>
    </pci>
    <fan_speed>30 %</fan_speed>
    <clocks_event_reasons>
      <clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
      <clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
    </clocks_event_reasons>
    <fb_memory_usage><total>24576 MiB</total><used>1 MiB</used></fb_memory_usage>
    <utilization><gpu_util>0 %</gpu_util></utilization>
    <ecc_mode>N/A</ecc_mode>
    <ecc_errors>N/A</ecc_errors>
    <retired_pages>N/A</retired_pages>
    <remapped_rows>N/A</remapped_rows>
    <temperature>
      <gpu_temp>34 C</gpu_temp>
      <gpu_temp_max_threshold>98 C</gpu_temp_max_threshold>
      <gpu_temp_slow_threshold>95 C</gpu_temp_slow_threshold>
      <gpu_temp_max_gpu_threshold>93 C</gpu_temp_max_gpu_threshold>
      <memory_temp>N/A</memory_temp>
    </temperature>
    <gpu_power_readings>
      <average_power_draw>22.00 W</average_power_draw>
      <current_power_limit>350.00 W</current_power_limit>
      <default_power_limit>350.00 W</default_power_limit>
    </gpu_power_readings>
    <clocks><sm_clock>210 MHz</sm_clock><mem_clock>405 MHz</mem_clock></clocks>
    <fabric>N/A</fabric>
    <processes></processes>
  </gpu>
  <gpu id="00000000:81:00.0">
    <product_name>Made-up Example GPU</product_name>
    <serial>EXAMPLE-1</serial>
    <uuid>GPU-00000000-0000-0000-0000-000000000001</uuid>
    <vbios_version>00.00.00.00.01</vbios_version>
    <gpu_recovery_action>None</gpu_recovery_action>
    <pci>
      <pci_gpu_link_info>
        <pcie_gen><max_link_gen>4</max_link_gen><current_link_gen>1</current_link_gen></pcie_gen>
        <link_widths><max_link_width>16x</max_link_width><current_link_width>1x</current_link_width></link_widths>
      </pci_gpu_link_info>
      <replay_counter>0</replay_counter>
    </pci>
    <fan_speed>30 %</fan_speed>
    <clocks_event_reasons>
      <clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
      <clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
    </clocks_event_reasons>
    <fb_memory_usage><total>24576 MiB</total><used>1 MiB</used></fb_memory_usage>
    <utilization><gpu_util>0 %</gpu_util></utilization>
    <ecc_mode>N/A</ecc_mode>
    <ecc_errors>N/A</ecc_errors>
    <retired_pages>N/A</retired_pages>
    <remapped_rows>N/A</remapped_rows>
    <temperature>
      <gpu_temp>36 C</gpu_temp>
      <gpu_temp_max_threshold>98 C</gpu_temp_max_threshold>
      <gpu_temp_slow_threshold>95 C</gpu_temp_slow_threshold>
      <gpu_temp_max_gpu_threshold>93 C</gpu_temp_max_gpu_threshold>
      <memory_temp>N/A</memory_temp>
    </temperature>
    <gpu_power_readings>
      <average_power_draw>22.00 W</average_power_draw>
      <current_power_limit>350.00 W</current_power_limit>
      <default_power_limit>350.00 W</default_power_limit>
    </gpu_power_readings>
    <clocks><sm_clock>210 MHz</sm_clock><mem_clock>405 MHz</mem_clock></clocks>
    <fabric>N/A</fabric>
    <processes></processes>
  </gpu>
</nvidia_smi_log>
