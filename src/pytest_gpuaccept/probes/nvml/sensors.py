"""Reads a card's temperatures, power, clocks, fans and link, on old and new drivers."""

from typing import Any

from pytest_gpuaccept.probes.plausible import core_temperature_c, positive
from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading, known_or

from .device import NvmlDevice, first_supported, then
from .library import bindings, call

MIB = 2**20
_MOST_FANS = 8


def read_sensors(device: NvmlDevice) -> State:
    """Take the readings that are quick enough for every second."""
    nvml, ask = bindings(), device.ask
    core_c = first_supported(
        lambda: ask("nvmlDeviceGetTemperature", nvml.NVML_TEMPERATURE_GPU),  # deprecated from 580
        lambda: ask("nvmlDeviceGetTemperatureV", nvml.NVML_TEMPERATURE_GPU),
    )
    return State(
        temperature_c=core_temperature_c(core_c, vgpu=device.vgpu is True),
        margin_c=ask("nvmlDeviceGetMarginTemperature"),  # from driver 570
        memory_temperature_c=positive(device.field("MEMORY_TEMP")),  # 0 without the sensor
        power_w=watts(ask("nvmlDeviceGetPowerUsage")),
        sm_mhz=ask("nvmlDeviceGetClockInfo", nvml.NVML_CLOCK_SM),
        fans_percent=_fans_percent(device),
        clock_events=first_supported(
            lambda: ask("nvmlDeviceGetCurrentClocksEventReasons"),  # from driver 535
            lambda: ask("nvmlDeviceGetCurrentClocksThrottleReasons"),
        ),
        utilization_percent=then(ask("nvmlDeviceGetUtilizationRates"), lambda x: int(x.gpu)),
        pcie_gen=positive(ask("nvmlDeviceGetCurrPcieLinkGeneration")),
        pcie_width=positive(ask("nvmlDeviceGetCurrPcieLinkWidth")),
    )


def watts(milliwatts: Reading[int]) -> Reading[float]:
    return then(milliwatts, lambda value: float(value / 1000))


def sampled_peak_power_w(device: NvmlDevice) -> Reading[float]:
    """Return the highest power among the driver's own recent samples.

    An H200 keeps the last 119 samples, 20 ms apart. `nvmlDeviceGetPowerUsage` averages these peaks
    away, yet they trip power supplies. Each call reads all the samples that are kept, so skipping
    one poll loses no peak.
    """
    # Not `device.ask`, which would take an empty buffer's NOT_FOUND for a lasting refusal.
    answer = call("nvmlDeviceGetSamples", device.handle, bindings().NVML_TOTAL_POWER_SAMPLES, 0)
    if isinstance(answer, Absent):
        return answer
    return watts(max((sample.sampleValue.uiVal for sample in answer[1]), default=UNSUPPORTED))


def memory(device: NvmlDevice) -> Reading[Any]:
    """Read the memory's sizes. Version 2 (driver 510) keeps the driver's reserve out of `used`."""
    return first_supported(
        lambda: device.ask("nvmlDeviceGetMemoryInfo", bindings().nvmlMemory_v2),
        lambda: device.ask("nvmlDeviceGetMemoryInfo"),
    )


def _fans_percent(device: NvmlDevice) -> Reading[tuple[int, ...]]:
    """Read the speed that each fan is told to run at. Driver 470 cannot count them."""
    count = device.ask("nvmlDeviceGetNumFans")
    speeds: list[int] = []
    for fan in range(known_or(count, _MOST_FANS)):
        speed = device.ask("nvmlDeviceGetFanSpeed_v2", fan)
        if not isinstance(speed, Absent):
            speeds.append(speed)
        elif speed.by_design:
            break
        else:
            return Absent(speed.why, f"fan {fan} cannot be read: {speed}")
    if speeds or count == 0:
        return tuple(speeds) or UNSUPPORTED
    return then(device.ask("nvmlDeviceGetFanSpeed"), lambda speed: (speed,))
