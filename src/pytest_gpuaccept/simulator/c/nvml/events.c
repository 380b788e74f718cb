/* Event sets, which deliver the Xids that are raised after a card is registered. */
#include "library.h"

#include <stdlib.h>

#define POLL_S 0.02

struct nvmlEventSet_st {
    bool registered[MAX_GPUS];
    int64_t registered_at[MAX_GPUS]; /* the count of Xids at that moment */
    int64_t next;
};

NUMBER_CALL(nvmlDeviceGetSupportedEventTypes, unsigned long long, nvmlEventTypeXidCriticalError)

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    TRY(reach_driver(set));
    *set = calloc(1, sizeof **set);
    return *set ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    TRY(reach_driver(set));
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
    REACH(device, set && types);
    TRY(supported(types == nvmlEventTypeXidCriticalError));
    set->registered[device->gpu] = true;
    set->registered_at[device->gpu] = machine_xid_count();
    return NVML_SUCCESS;
}

static bool take_event(nvmlEventSet_t set, nvmlEventData_t *event) {
    int64_t count = machine_xid_count();
    if (set->next < count - MAX_XIDS)
        set->next = count - MAX_XIDS;
    while (set->next < count) {
        int64_t number = set->next++;
        struct xid xid = machine_xid(number);
        if (set->registered[xid.gpu] && number >= set->registered_at[xid.gpu]) {
            *event =
                (nvmlEventData_t){handle_of(xid.gpu, WHOLE_CARD), nvmlEventTypeXidCriticalError,
                                  xid.code, NO_INSTANCE, NO_INSTANCE};
            return true;
        }
    }
    return false;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms) {
    TRY(reach_driver(set && event));
    double deadline_s = machine_time_s() + timeout_ms / 1000.0;
    while (!take_event(set, event)) {
        if (machine_time_s() >= deadline_s)
            return NVML_ERROR_TIMEOUT;
        machine_sleep(POLL_S);
    }
    return NVML_SUCCESS;
}
