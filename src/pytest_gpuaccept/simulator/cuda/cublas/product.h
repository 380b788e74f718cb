// One matrix product, and the part of cuBLAS's vocabulary that describes it.
//
// The values are those of library_types.h and cublas_api.h. NVIDIA ships those only with the whole
// library, which is too large for the simulator to depend on.
#pragma once
#include "services.h"

typedef enum { CUDA_R_32F = 0, CUDA_R_16F = 2, CUDA_R_16BF = 14 } cudaDataType;
typedef enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1, CUBLAS_OP_C = 2 } cublasOperation_t;
typedef enum { MAJOR_VERSION = 0, MINOR_VERSION = 1, PATCH_LEVEL = 2 } libraryPropertyType;
typedef enum { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 } cublasGemmAlgo_t;

typedef enum {
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_32F_PEDANTIC = 69,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
} cublasComputeType_t;

typedef enum {
    CUBLAS_STATUS_SUCCESS = 0,
    CUBLAS_STATUS_NOT_INITIALIZED = 1,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_ARCH_MISMATCH = 8,
    CUBLAS_STATUS_EXECUTION_FAILED = 13,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
} cublasStatus_t;

// Stored column by column, with `stride` elements from the start of one to the start of the next.
struct matrix {
    void *start;
    cudaDataType type;
    int rows, columns, stride;
};

// c = alpha op(a) op(b) + beta c, summed in single precision.
struct product {
    struct matrix a, b, c;
    bool transpose_a, transpose_b;
    float alpha, beta;
    enum unit unit;
};

job_function run_product;
