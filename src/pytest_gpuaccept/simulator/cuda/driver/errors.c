// The names of results. build.py defines ERRORS as NAMED(error) for each one in cuda.h.
#include "driver.h"

#define NAMED(result) [result] = #result,

static const char *const NAMES[] = {NAMED(CUDA_SUCCESS) ERRORS};

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error < COUNT(NAMES) ? NAMES[error] : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **description) {
    return cuGetErrorName(error, description);
}
