/* PCIe, NVLink and the NVSwitch fabric. */
#include "library.h"

#define SATURATED_REPLAYS 65535
#define CRC_ERRORS_PER_REPLAY 50

static int64_t pcie_replays(int gpu) {
    struct counter counter = machine_card(gpu)->pcie.replays;
    int64_t replays = risen(counter, machine_history(gpu).replays);
    return replays > SATURATED_REPLAYS && counter.count <= SATURATED_REPLAYS ? SATURATED_REPLAYS
                                                                             : replays;
}

NUMBER_CALL(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, card->pcie.max_gen)
NUMBER_CALL(nvmlDeviceGetMaxPcieLinkWidth, unsigned, card->pcie.max_width)
NUMBER_CALL(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, machine_sensors(device->gpu).pcie_gen)
NUMBER_CALL(nvmlDeviceGetCurrPcieLinkWidth, unsigned, card->pcie.width)
NUMBER_CALL(nvmlDeviceGetPcieReplayCounter, unsigned, pcie_replays(device->gpu))

static nvmlReturn_t has_link(const struct card *card, unsigned link) {
    TRY(supported(card->nvlink.count > 0));
    return link < (unsigned)card->nvlink.count ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

static nvmlReturn_t has_active_link(const struct card *card, unsigned link) {
    TRY(has_link(card, link));
    return supported(link < (unsigned)card->nvlink.active);
}

int64_t nvlink_state(int gpu, unsigned link) {
    const struct nvlink *nvlink = &machine_card(gpu)->nvlink;
    if (link >= (unsigned)nvlink->active)
        return link < (unsigned)nvlink->count ? NVML_NVLINK_STATE_INACTIVE : ABSENT;
    bool idle = machine_sensors(gpu).utilization_percent == 0;
    return nvlink->fifth_generation && idle ? NVML_NVLINK_STATE_SLEEP : NVML_NVLINK_STATE_ACTIVE;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t *active) {
    const struct card *card = REACH(device, active);
    TRY(has_link(card, link));
    return give_number(active, nvlink_state(device->gpu, link) == NVML_NVLINK_STATE_ACTIVE);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type) {
    const struct card *card = REACH(device, type);
    TRY(has_active_link(card, link));
    *type = card->nvlink.switched ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU;
    if (card->nvlink.hidden_far_ends)
        *type = NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci) {
    const struct card *card = REACH(device, pci);
    TRY(has_active_link(card, link));
    struct pcie nvswitch = {.bus = 0xf0 + link % 4, .device_id = 0x1af1};
    if (card->nvlink.hidden_far_ends)
        nvswitch = (struct pcie){.domain = -1, .bus = 0xff, .device = 0xff};
    describe_pci(card->nvlink.switched ? &nvswitch : &machine_card(card->nvlink.peer)->pcie, pci);
    return NVML_SUCCESS;
}

/* Only link 0 ever errs. */
int64_t nvlink_errors(int gpu, unsigned link, nvmlNvLinkErrorCounter_t counter) {
    const struct nvlink *nvlink = &machine_card(gpu)->nvlink;
    if (link >= (unsigned)nvlink->active)
        return ABSENT;
    int64_t replays = link == 0 ? risen(nvlink->errors, machine_history(gpu).nvlink_errors) : 0;
    if (counter == NVML_NVLINK_ERROR_DL_CRC_FLIT)
        return replays * CRC_ERRORS_PER_REPLAY;
    return counter == NVML_NVLINK_ERROR_DL_REPLAY ? replays : 0;
}

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned link,
                                             nvmlNvLinkErrorCounter_t counter,
                                             unsigned long long *count) {
    const struct card *card = REACH(device, count && counter < NVML_NVLINK_ERROR_COUNT);
    TRY(has_active_link(card, link));
    TRY(supported(!card->nvlink.fifth_generation));
    *count = nvlink_errors(device->gpu, link, counter);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *fabric) {
    const struct nvlink *nvlink = &REACH(device, fabric)->nvlink;
    *fabric = (nvmlGpuFabricInfo_t){.state = nvlink->fabric_state, .status = nvlink->fabric_status};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *fabric) {
    const struct nvlink *nvlink = &REACH(device, fabric)->nvlink;
    TRY(same_version(fabric->version, nvmlGpuFabricInfo_v2));
    *fabric = (nvmlGpuFabricInfoV_t){.version = fabric->version,
                                     .healthMask = nvlink->fabric_health,
                                     .state = nvlink->fabric_state,
                                     .status = nvlink->fabric_status};
    return NVML_SUCCESS;
}
