// Finding a function by name and version, as NVIDIA's Python bindings do for all of them.
#include "driver.h"
#include <dlfcn.h>

// Where callers still ask for the first version. Of the others, only the second exists here.
static const struct {
    const char *name;
    int second_since;
} TWO_VERSIONS[] = {
    {"cuDeviceGetUuid", 11040}, {"cuStreamGetCtx", 12050},   {"cuEventElapsedTime", 12080},
    {"cuCtxGetDevice", 13000},  {"cuCtxSynchronize", 13000},
};

// cuda-core will not start if a function that the driver's version promises is null.
static CUresult not_simulated(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

static void *find(const char *name, int version) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    for (size_t each = 0; each < COUNT(TWO_VERSIONS); each++)
        if (strcmp(name, TWO_VERSIONS[each].name) == 0 && version < TWO_VERSIONS[each].second_since)
            return dlsym(driver, name);
    char second[128];
    snprintf(second, sizeof second, "%s_v2", name);
    return dlsym(driver, second) ?: dlsym(driver, name) ?: (void *)not_simulated;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    int own_version;
    *function = NULL;
    TRY(cuDriverGetVersion(&own_version));
    REQUIRE(version <= own_version, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, CUDA_ERROR_NOT_SUPPORTED);
    *function = find(name, version);
    if (status)
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    return CUDA_SUCCESS;
}
