// Starting the driver, and the lock that every call takes.
#include "driver.h"
#include <dlfcn.h>

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct device devices[MAX_GPUS];
static int device_count;
static bool tried;
static CUresult start_result = CUDA_ERROR_NOT_INITIALIZED;

pthread_mutex_t *take_lock(void) {
    pthread_mutex_lock(&lock);
    return &lock;
}

void release_lock(pthread_mutex_t **held) {
    pthread_mutex_unlock(*held);
}

CUresult check_started(void) {
    return start_result ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
}

// The child of a process that has started CUDA can neither use it nor start it again.
static void after_fork(void) {
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    start_result = CUDA_ERROR_NOT_INITIALIZED;
}

// cuda-pathfinder prefers a library that is already loaded even to an installed wheel. Loading
// them only now keeps them from a framework that is imported first, or that sees no card.
static void load_companions(void) {
    const char *paths = getenv("GPUACCEPT_CUDA_COMPANIONS");
    char *rest = paths ? strdupa(paths) : NULL;
    for (const char *path; (path = strsep(&rest, "\n"));)
        if (*path && !dlopen(path, RTLD_NOW))
            fprintf(stderr, "simulated CUDA: %s\n", dlerror());
}

static CUresult start(void) {
    REQUIRE(machine_open(), CUDA_ERROR_NO_DEVICE);
    machine_sleep(machine_driver()->start_up_s);
    TRY((CUresult)machine_driver()->cuda_error);
    device_count = list_visible_devices(devices);
    REQUIRE(device_count >= 0, CUDA_ERROR_INVALID_DEVICE);
    REQUIRE(device_count > 0, CUDA_ERROR_NO_DEVICE);
    for (int each = 0; each < device_count; each++)
        if (machine_card(devices[each].gpu)->calls_hang)
            machine_hang();
    pthread_atfork(NULL, NULL, after_fork);
    load_companions();
    return CUDA_SUCCESS;
}

// The first answer stands for the life of the process, whatever its environment becomes.
CUresult cuInit(unsigned flags) {
    __attribute__((cleanup(release_lock))) pthread_mutex_t *held = take_lock();
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    if (!tried)
        start_result = start();
    tried = true;
    return start_result;
}

CUresult cuDriverGetVersion(int *version) {
    REQUIRE(machine_open(), CUDA_ERROR_NO_DEVICE);
    *version = machine_driver()->cuda_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER();
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult find_device(CUdevice ordinal, struct device *device) {
    ENTER();
    REQUIRE(ordinal >= 0 && ordinal < device_count, CUDA_ERROR_INVALID_DEVICE);
    *device = devices[ordinal];
    if (machine_card(device->gpu)->calls_hang)
        machine_hang();
    return CUDA_SUCCESS;
}
