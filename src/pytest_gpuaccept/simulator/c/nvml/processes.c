/* Who is on a card. */
#include "library.h"

#include <stdio.h>

static nvmlProcessInfo_t describe(int pid, int64_t bytes) {
    unsigned long long used = bytes == ABSENT ? NVML_VALUE_NOT_AVAILABLE : bytes;
    return (nvmlProcessInfo_t){pid, used, NO_INSTANCE, NO_INSTANCE};
}

static unsigned find_processes(int gpu, bool computing, nvmlProcessInfo_t *found) {
    const struct driver *driver = machine_driver();
    const struct card *card = machine_card(gpu);
    unsigned count = 0;
    for (int number = 0; number < MAX_STRANGERS; number++) {
        const struct stranger *stranger = &card->strangers[number];
        if (computing ? stranger->computes : stranger->draws)
            found[count++] = describe(stranger->pid, stranger->bytes);
    }
    struct client clients[MAX_CLIENTS];
    int client_count = computing ? machine_clients(gpu, clients) : 0;
    for (int number = 0; number < client_count; number++)
        found[count++] = describe(clients[number].pid + driver->pid_offset, clients[number].bytes);
    return driver->hides_processes ? 0 : count;
}

static nvmlReturn_t list_processes(int gpu, bool computing, unsigned *count,
                                   nvmlProcessInfo_t *processes) {
    nvmlProcessInfo_t found[MAX_STRANGERS + MAX_CLIENTS];
    unsigned room = processes ? *count : 0;
    *count = find_processes(gpu, computing, found);
    if (*count > room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned number = 0; number < *count; number++)
        processes[number] = found[number];
    return NVML_SUCCESS;
}

/* Versions 2 and 3 of these calls fill the same struct. */
#define PROCESS_CALL(name, computing)                                                              \
    nvmlReturn_t name(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) {        \
        REACH(device, count);                                                                      \
        return list_processes(device->gpu, computing, count, processes);                           \
    }

PROCESS_CALL(nvmlDeviceGetComputeRunningProcesses_v2, true)
PROCESS_CALL(nvmlDeviceGetComputeRunningProcesses_v3, true)
PROCESS_CALL(nvmlDeviceGetGraphicsRunningProcesses_v2, false)
PROCESS_CALL(nvmlDeviceGetGraphicsRunningProcesses_v3, false)

/* No simulated card runs an MPS server. */
#define MPS_CALL(name)                                                                             \
    nvmlReturn_t name(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) {        \
        REACH(device, count && (processes || *count == 0));                                        \
        return give_number(count, 0);                                                              \
    }

MPS_CALL(nvmlDeviceGetMPSComputeRunningProcesses_v2)
MPS_CALL(nvmlDeviceGetMPSComputeRunningProcesses_v3)

static const struct stranger *find_stranger(unsigned pid) {
    for (int gpu = 0; gpu < machine_gpu_count(); gpu++) {
        const struct card *card = machine_card(gpu);
        for (int number = 0; number < MAX_STRANGERS; number++)
            if (pid && (unsigned)card->strangers[number].pid == pid)
                return &card->strangers[number];
    }
    return NULL;
}

/* A name that is too long is cropped, not refused. */
nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned size) {
    TRY(reach_driver(name && size > 0));
    const struct stranger *stranger = find_stranger(pid);
    if (stranger) {
        snprintf(name, size, "%s", stranger->name);
        return *name ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
    }
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    FILE *command_line = fopen(path, "re");
    if (!command_line)
        return NVML_ERROR_NOT_FOUND;
    name[fread(name, 1, size - 1, command_line)] = '\0';
    fclose(command_line);
    return NVML_SUCCESS;
}
