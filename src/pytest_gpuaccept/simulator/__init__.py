"""The simulator: stand-ins for NVIDIA's binary libraries. Only `gpuaccept simulate` imports it.

GPUACCEPT_SIMULATION names a state folder, without which the stand-ins refuse to start. In it,
`machine` is one struct (c/machine.h) that every process maps, `lib/` holds the stand-ins, and
`root/` holds the sysfs, /proc/driver/nvidia, /dev/kmsg and /tmp that the probes read in place of
the host's. A background process removes the folder when the command ends, even by SIGKILL.

The healthy card (healthy.toml) rests at 32 °C, 210 MHz and Gen 1. Under kernels it reaches 68 °C in
about 4 s, at 1410 MHz and its 250 W cap. Its short power readings overshoot by 35% for a load's
first 0.1 s. It regulates at 87 °C, halves its clocks at 90 °C, and at 100 °C falls off the bus with
Xid 79.
"""
