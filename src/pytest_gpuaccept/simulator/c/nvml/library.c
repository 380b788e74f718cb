/* Starting and stopping, handles, and the checks that every call passes. */
#include "library.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_int starts;
static struct nvmlDevice_st handles[MAX_GPUS][1 + MAX_MIG_INSTANCES];

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    if (!machine_open())
        return NVML_ERROR_DRIVER_NOT_LOADED;
    machine_sleep(machine_driver()->start_up_s);
    TRY(machine_driver()->nvml_error);
    starts++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) {
    return nvmlInitWithFlags(0);
}

nvmlReturn_t nvmlShutdown(void) {
    if (starts == 0)
        return NVML_ERROR_UNINITIALIZED;
    starts--;
    return NVML_SUCCESS;
}

/* pynvml has its own words for the errors that it knows, and asks only about others. */
const char *nvmlErrorString(nvmlReturn_t result) {
    return result == NVML_SUCCESS ? "Success" : "Unknown Error";
}

nvmlReturn_t reach_driver(bool arguments_valid) {
    if (starts == 0)
        return NVML_ERROR_UNINITIALIZED;
    TRY(machine_driver()->nvml_error);
    return arguments_valid ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

static bool is_handle(nvmlDevice_t device) {
    return (uintptr_t)device - (uintptr_t)handles < sizeof handles;
}

nvmlReturn_t reach_card(nvmlDevice_t device, bool arguments_valid, const char *call) {
    TRY(reach_driver(arguments_valid && is_handle(device)));
    const struct card *card = machine_card(device->gpu);
    if (card->calls_hang)
        machine_hang();
    for (int number = 0; number < MAX_REFUSALS; number++) {
        const struct refusal *refusal = &card->refusals[number];
        if (refusal->error && strncmp(call, refusal->call, strlen(refusal->call)) == 0)
            return refusal->error;
    }
    return machine_is_lost(device->gpu) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlDevice_t handle_of(int gpu, int instance) {
    nvmlDevice_t device = &handles[gpu][1 + instance];
    *device = (struct nvmlDevice_st){gpu, instance};
    return device;
}

nvmlReturn_t give_number(unsigned *answer, int64_t number) {
    TRY(supported(number != ABSENT));
    *answer = (unsigned)number;
    return NVML_SUCCESS;
}

nvmlReturn_t give_text(char *answer, unsigned size, const char *text) {
    TRY(supported(*text));
    if (strlen(text) >= size)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(answer, text);
    return NVML_SUCCESS;
}

int64_t risen(struct counter counter, double rise) {
    return counter.count == ABSENT ? ABSENT : counter.count + (int64_t)rise;
}

bool driver_is_at_least(int branch) {
    /* A recording holds only what its own driver gave, whatever that driver's age. */
    return machine_card(0)->is_recording || atoi(machine_driver()->version) >= branch;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    TRY(reach_driver(version));
    return give_text(version, size, machine_driver()->version);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    TRY(reach_driver(version));
    const struct driver *driver = machine_driver();
    return give_number((unsigned *)version, driver->recorded_cuda_version ?: driver->cuda_version);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
    return nvmlSystemGetCudaDriverVersion_v2(version);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(reach_driver(count));
    return give_number(count, machine_gpu_count());
}

static nvmlReturn_t give_handle(nvmlDevice_t *answer, nvmlDevice_t device) {
    TRY(reach_card(device, true, "nvmlDeviceGetHandleByIndex_v2"));
    *answer = device;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    TRY(reach_driver(device));
    if (index >= (unsigned)machine_gpu_count())
        return NVML_ERROR_INVALID_ARGUMENT;
    return give_handle(device, handle_of(index, WHOLE_CARD));
}

/* Unlike CUDA, NVML takes no shortened UUID. */
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    TRY(reach_driver(uuid && device));
    for (int gpu = 0; gpu < machine_gpu_count(); gpu++) {
        const struct card *card = machine_card(gpu);
        if (strcmp(uuid, card->uuid.text) == 0)
            return give_handle(device, handle_of(gpu, WHOLE_CARD));
        for (int instance = 0; instance < card->mig_count; instance++)
            if (strcmp(uuid, card->mig[instance].text) == 0)
                return give_handle(device, handle_of(gpu, instance));
    }
    return NVML_ERROR_NOT_FOUND;
}
