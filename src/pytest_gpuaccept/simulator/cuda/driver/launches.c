// Launching a kernel: the checks, and the copy of its arguments, are all that happens at once.
#include "driver.h"

static bool fits(struct extent extent, struct extent limit) {
    return extent.x - 1 < limit.x && extent.y - 1 < limit.y && extent.z - 1 < limit.z;
}

static CUresult check_shape(const struct launch *launch) {
    struct extent block = launch->block;
    REQUIRE(fits(launch->grid, (struct extent){INT32_MAX, MAX_GRID_SIDE, MAX_GRID_SIDE}) &&
                fits(block, (struct extent){MAX_THREADS, MAX_THREADS, MAX_BLOCK_DEPTH}) &&
                block.x * block.y * block.z <= MAX_THREADS &&
                launch->dynamic_shared_bytes <= (unsigned)launch->function.dynamic_shared_limit,
            CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned dynamic_shared_bytes, CUstream handle, void **arguments,
                        void **packed_arguments) {
    ENTER_STREAM(handle);
    REQUIRE(function, CUDA_ERROR_INVALID_HANDLE);
    const struct kernel *code = function->code;
    REQUIRE(!packed_arguments && code->argument_bytes <= MAX_ARGUMENT_BYTES,
            CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(arguments || !code->argument_bytes, CUDA_ERROR_INVALID_VALUE);
    TRY(check_architecture(function, context_of(stream)->gpu));
    struct launch launch = {
        .function = *function,
        .grid = {grid_x, grid_y, grid_z},
        .block = {block_x, block_y, block_z},
        .dynamic_shared_bytes = dynamic_shared_bytes,
    };
    TRY(check_shape(&launch));
    for (const struct parameter *each = code->parameters; each->size; each++)
        memcpy(launch.arguments + each->offset, *arguments++, each->size);
    return queue_job(handle, ENGINE_COMPUTE, run_grid, &launch, sizeof launch);
}

// Attributes ask for clusters or cooperative grids, whose blocks would have to run together.
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **packed_arguments) {
    REQUIRE(config->numAttrs == 0, CUDA_ERROR_NOT_SUPPORTED);
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                          config->blockDimX, config->blockDimY, config->blockDimZ,
                          config->sharedMemBytes, config->hStream, arguments, packed_arguments);
}
