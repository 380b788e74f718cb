// How the link tap and the driver agree on the file that holds a cubin's PTX.
#pragma once
#include <elf.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

// The driver is given a cubin without its length, which is where the later of its tables ends.
static inline size_t cubin_size(const Elf64_Ehdr *cubin) {
    size_t sections = cubin->e_shoff + (size_t)cubin->e_shnum * cubin->e_shentsize;
    size_t segments = cubin->e_phoff + (size_t)cubin->e_phnum * cubin->e_phentsize;
    return sections > segments ? sections : segments;
}

// The file is named for the cubin's FNV-1a hash. False outside a simulation.
static inline bool path_for_cubin(char path[PATH_MAX], const char *folder_variable,
                                  const void *cubin, const char *extension) {
    unsigned long long hash = 0xcbf29ce484222325;
    for (size_t each = 0, size = cubin_size(cubin); each < size; each++)
        hash = (hash ^ ((const unsigned char *)cubin)[each]) * 0x100000001b3;
    const char *folder = getenv(folder_variable);
    return folder && snprintf(path, PATH_MAX, "%s/%016llx.%s", folder, hash, extension) < PATH_MAX;
}
