// Loading a cubin: what runs in its place is its PTX, translated to C and compiled for this CPU.
#include "cubin.h"
#include "driver.h"
#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

struct CUlib_st {
    const struct symbol *symbols;
    struct CUfunc_st functions[]; // ends with one that has no code
};

// The ELF flags hold it in their lowest byte, or from Blackwell's ABI on in the next.
static int architecture_of(const Elf64_Ehdr *cubin) {
    return cubin->e_flags >> (cubin->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
}

// Machine code runs on its own major version only, from its minor version upwards.
CUresult check_architecture(CUfunction function, int gpu) {
    const struct card *card = machine_card(gpu);
    REQUIRE(function->architecture / 10 == card->capability_major &&
                function->architecture % 10 <= card->capability_minor,
            CUDA_ERROR_NO_BINARY_FOR_GPU);
    return CUDA_SUCCESS;
}

static void translate(char *ptx, char *translation) {
    char *command[] = {getenv("GPUACCEPT_CUDA_PYTHON"),
                       "-m",
                       "pytest_gpuaccept.simulator.ptx",
                       ptx,
                       translation,
                       NULL};
    pid_t child;
    if (command[0] && posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
}

static void *load_translation(const void *cubin) {
    char ptx[PATH_MAX], translation[PATH_MAX];
    if (!path_for_cubin(ptx, "GPUACCEPT_CUDA_PTX", cubin, "ptx") ||
        !path_for_cubin(translation, "GPUACCEPT_CUDA_TRANSLATIONS", cubin, "so"))
        return NULL;
    if (access(translation, R_OK) != 0)
        translate(ptx, translation);
    return dlopen(translation, RTLD_NOW);
}

#pragma GCC diagnostic ignored "-Wunused-parameter" // options for a JIT compiler, which never runs
CUresult cuLibraryLoadData(CUlibrary *library, const void *cubin, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options,
                           void **values, unsigned count) {
    ENTER();
    REQUIRE(cubin && strncmp(cubin, ELFMAG, SELFMAG) == 0, CUDA_ERROR_INVALID_IMAGE);
    void *module = load_translation(cubin);
    REQUIRE(module, CUDA_ERROR_INVALID_PTX);
    const struct kernel *kernels = dlsym(module, "module_kernels");
    size_t kernel_count = 0;
    while (kernels[kernel_count].name)
        kernel_count++;
    *library = calloc(1, sizeof **library + (kernel_count + 1) * sizeof(struct CUfunc_st));
    (*library)->symbols = dlsym(module, "module_symbols");
    for (size_t each = 0; each < kernel_count; each++)
        (*library)->functions[each] = (struct CUfunc_st){
            .code = &kernels[each],
            .access_sites = *(unsigned *)dlsym(module, "module_access_sites"),
            .architecture = architecture_of(cubin),
            .dynamic_shared_limit = DEFAULT_SHARED_BYTES - kernels[each].shared_bytes,
        };
    for (const struct symbol *each = (*library)->symbols; each->name; each++)
        if (!allocation_at((CUdeviceptr)each->address))
            remember_allocation((struct allocation){
                .start = (CUdeviceptr)each->address, .size = each->size, .kind = IN_MODULE});
    return CUDA_SUCCESS;
}

// The translation stays mapped, since queued launches may still need it.
CUresult cuLibraryUnload(CUlibrary library) {
    ENTER();
    free(library);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    ENTER();
    CUfunction each = library->functions;
    while (each->code && strcmp(each->code->name, name) != 0)
        each++;
    REQUIRE(each->code, CUDA_ERROR_NOT_FOUND);
    *kernel = (CUkernel)each;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetGlobal(CUdeviceptr *start, size_t *size, CUlibrary library, const char *name) {
    ENTER_CONTEXT();
    const struct symbol *each = library->symbols;
    while (each->name && strcmp(each->name, name) != 0)
        each++;
    REQUIRE(each->name, CUDA_ERROR_NOT_FOUND);
    return cuMemGetAddressRange(start, size, (CUdeviceptr)each->address);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    ENTER_CONTEXT();
    *function = (CUfunction)kernel;
    return check_architecture(*function, context->gpu);
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel,
                              CUdevice ordinal) {
    struct device device;
    TRY(find_device(ordinal, &device));
    CUfunction function = (CUfunction)kernel;
    TRY(check_architecture(function, device.gpu));
    REQUIRE(attribute < CU_FUNC_ATTRIBUTE_MAX, CUDA_ERROR_INVALID_VALUE);
    const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_THREADS,
        [CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = function->code->shared_bytes,
        [CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = function->code->local_bytes,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = function->architecture,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = function->dynamic_shared_limit,
    };
    *value = values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                              CUdevice ordinal) {
    ENTER();
    CUfunction function = (CUfunction)kernel;
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(value >= 0 && value + function->code->shared_bytes <= MAX_SHARED_BYTES,
            CUDA_ERROR_INVALID_VALUE);
    function->dynamic_shared_limit = value;
    return CUDA_SUCCESS;
}
