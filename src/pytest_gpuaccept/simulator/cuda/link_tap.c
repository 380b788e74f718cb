// Preloaded in front of NVIDIA's real linker, to keep the PTX of each cubin that it makes.
//
// The driver is given only machine code, which the simulator cannot run. So every link has a twin
// that stops at optimised PTX. A process that never links runs nothing of this.
#include "cubin.h"
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INTERNAL_ERROR = 6, INPUT_PTX = 2 };

// numba makes one link at a time in a thread.
static __thread struct {
    void *link, *twin;
    char *plain_ptx; // the input, of a link that is not optimised
} current;

static int linker_is_missing(void) {
    return INTERNAL_ERROR;
}

static void *real(const char *name) {
    void *linker = dlopen("libnvJitLink.so.13", RTLD_NOW | RTLD_NOLOAD)
                       ?: dlopen("libnvJitLink.so.12", RTLD_NOW | RTLD_NOLOAD);
    return (linker ? dlsym(linker, name) : NULL) ?: (void *)linker_is_missing;
}

#define REAL(name, type, ...) ((int(*) type)real("nvJitLink" #name))(__VA_ARGS__)

static int create(void **link, unsigned count, const char **options) {
    return REAL(Create, (void **, unsigned, const char **), link, count, options);
}

static int add(void *link, int kind, const void *data, size_t size, const char *name) {
    return REAL(AddData, (void *, int, const void *, size_t, const char *), link, kind, data, size,
                name);
}

static void forget_link(void) {
    if (current.twin)
        REAL(Destroy, (void **), &current.twin);
    free(current.plain_ptx);
    memset(&current, 0, sizeof current);
}

static char *finish_twin(void) {
    size_t size;
    if (REAL(Complete, (void *), current.twin) != SUCCESS ||
        REAL(GetLinkedPtxSize, (void *, size_t *), current.twin, &size) != SUCCESS)
        return NULL;
    char *ptx = calloc(size + 1, 1);
    REAL(GetLinkedPtx, (void *, char *), current.twin, ptx);
    return ptx;
}

// Written aside and renamed, so that a parallel run never reads half of it.
static void save(const char *path, const char *ptx) {
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int file = mkstemp(draft);
    if (file < 0)
        return;
    bool whole = write(file, ptx, strlen(ptx)) == (ssize_t)strlen(ptx);
    if (close(file) != 0 || !whole || rename(draft, path) != 0)
        unlink(draft);
}

int nvJitLinkCreate(void **link, unsigned count, const char **options) {
    forget_link();
    int result = create(link, count, options);
    if (result != SUCCESS)
        return result;
    const char *twin_options[count + 1];
    bool optimised = false;
    for (unsigned each = 0; each < count; each++) {
        twin_options[each] = options[each];
        optimised |= strcmp(options[each], "-lto") == 0;
    }
    twin_options[count] = "-ptx";
    current.link = *link;
    if (optimised)
        create(&current.twin, count + 1, twin_options);
    return SUCCESS;
}

int nvJitLinkAddData(void *link, int kind, const void *data, size_t size, const char *name) {
    if (link == current.link && current.twin)
        add(current.twin, kind, data, size, name);
    if (link == current.link && kind == INPUT_PTX && !current.plain_ptx)
        current.plain_ptx = strndup(data, size);
    return add(link, kind, data, size, name);
}

int nvJitLinkGetLinkedCubin(void *link, void *cubin) {
    int result = REAL(GetLinkedCubin, (void *, void *), link, cubin);
    if (result != SUCCESS || link != current.link)
        return result;
    char path[PATH_MAX];
    if (path_for_cubin(path, "GPUACCEPT_CUDA_PTX", cubin, "ptx") && access(path, R_OK) != 0) {
        char *optimised = current.twin ? finish_twin() : NULL;
        if (optimised || current.plain_ptx)
            save(path, optimised ?: current.plain_ptx);
        free(optimised);
    }
    forget_link();
    return SUCCESS;
}
