/* What the parts of the stand-in for libnvidia-ml share. */
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "machine.h"

#define WHOLE_CARD (-1)
#define NO_INSTANCE 0xffffffff

struct nvmlDevice_st {
    int gpu;
    int instance; /* of MIG, or WHOLE_CARD */
};

nvmlDevice_t handle_of(int gpu, int instance);
nvmlReturn_t reach_driver(bool arguments_valid);
nvmlReturn_t reach_card(nvmlDevice_t device, bool arguments_valid, const char *call);

/* Returns the error, if there is one, from the calling function. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        nvmlReturn_t error = (call);                                                               \
        if (error != NVML_SUCCESS)                                                                 \
            return error;                                                                          \
    } while (0)

/* Opens every call about a card: gives the card, or returns what a driver would say instead. */
#define REACH(device, arguments_valid)                                                             \
    ({                                                                                             \
        TRY(reach_card(device, arguments_valid, __func__));                                        \
        machine_card((device)->gpu);                                                               \
    })

/* Defines a call whose whole answer is one number, an expression of `card` and `device`. */
#define NUMBER_CALL(name, type, value)                                                             \
    nvmlReturn_t name(nvmlDevice_t device, type *answer) {                                         \
        __attribute__((unused)) const struct card *card = REACH(device, answer);                   \
        int64_t number = (value);                                                                  \
        TRY(supported(number != ABSENT));                                                          \
        *answer = (type)number;                                                                    \
        return NVML_SUCCESS;                                                                       \
    }

static inline nvmlReturn_t supported(bool is_supported) {
    return is_supported ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

static inline nvmlReturn_t same_version(unsigned given, unsigned known) {
    return given == known ? NVML_SUCCESS : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

/* These answer NOT_SUPPORTED for an absent reading. */
nvmlReturn_t give_number(unsigned *answer, int64_t number);
nvmlReturn_t give_text(char *answer, unsigned size, const char *text);

bool driver_is_at_least(int branch);
int64_t risen(struct counter counter, double rise);
void describe_pci(const struct pcie *pcie, nvmlPciInfo_t *answer);
int64_t nvlink_state(int gpu, unsigned link);
int64_t nvlink_errors(int gpu, unsigned link, nvmlNvLinkErrorCounter_t counter);
