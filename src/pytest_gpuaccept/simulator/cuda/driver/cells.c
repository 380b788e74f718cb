// Memory as it physically is: where an allocation lies on the card, and the defects found there.
#include "driver.h"
#include <sys/mman.h>
#include <unistd.h>

#define PAGE (64 << 10) // a multiple of every host's page size
#define TILE (32 * MIB)
#define EAGER_LIMIT (512 * MIB)
#define STUCK_MASK 0x10

size_t in_whole_pages(size_t size) {
    return (size + PAGE - 1) / PAGE * PAGE;
}

// Defects lie high, so that a test of 95% of free memory meets them and a small job does not.
static uint64_t cell_at_percent(int gpu, int percent) {
    return in_whole_pages(machine_card(gpu)->usable_bytes / 100 * percent);
}

static uint64_t stuck_cell(int gpu) {
    return cell_at_percent(gpu, 92) + 0x1235;
}

static bool is_on(const struct allocation *allocation, CUcontext context) {
    return allocation->kind == ON_CARD && allocation->context == context;
}

// The lowest gap that fits. What other processes hold is taken to lie below all of this one's.
uint64_t find_free_cells(CUcontext context, size_t size) {
    uint64_t first = machine_card(context->gpu)->usable_bytes - machine_free_bytes(context->gpu);
    for (const struct allocation *each = allocations; each; each = each->next)
        first -= is_on(each, context) ? in_whole_pages(each->size) : 0;
    first = in_whole_pages(first);
    for (const struct allocation *each = allocations; each;) {
        uint64_t end = each->first_cell + in_whole_pages(each->size);
        bool overlaps = is_on(each, context) && each->first_cell < first + size && first < end;
        first = overlaps ? end : first;
        each = overlaps ? allocations : each->next;
    }
    return first;
}

static int junk_file(size_t size) {
    int file = memfd_create("simulated-vram", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, size) != 0)
        abort();
    munmap(memset(mmap(NULL, size, PROT_WRITE, MAP_SHARED, file, 0), JUNK, size), size);
    return file;
}

// Copy-on-write tiles of junk: each page is private once written, and costs nothing until then.
static bool back_lazily(char *start, size_t size) {
    static int tile = -1;
    if (tile < 0)
        tile = junk_file(TILE);
    for (size_t done = 0; done < size; done += TILE)
        if (mmap(start + done, SMALLER(TILE, size - done), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, tile, 0) == MAP_FAILED)
            return false;
    return true;
}

static bool back_eagerly(char *start, size_t size) {
    madvise(start, size, MADV_HUGEPAGE);
    return mprotect(start, size, PROT_READ | PROT_WRITE) == 0 && memset(start, JUNK, size);
}

// Fresh memory is never zero, since no driver promises that it is.
void *map_junk(size_t size) {
    char *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t held = size;
    for (const struct allocation *each = allocations; each; each = each->next)
        held += each->size;
    bool small = size <= MIB || held <= EAGER_LIMIT;
    if (small ? back_eagerly(start, size) : back_lazily(start, size))
        return start;
    munmap(start, size);
    return NULL;
}

// On a card with a bad address line, two pages really are the same page.
void *map_cells(CUcontext context, uint64_t first_cell, size_t size) {
    static int shared_pages[MAX_GPUS];
    int gpu = context->gpu;
    char *start = map_junk(size);
    if (!start || !machine_card(gpu)->defects.address_alias)
        return start;
    if (!shared_pages[gpu])
        shared_pages[gpu] = junk_file(PAGE);
    const uint64_t twins[] = {cell_at_percent(gpu, 88), cell_at_percent(gpu, 91)};
    for (size_t each = 0; each < COUNT(twins); each++)
        if (twins[each] - first_cell < size)
            mmap(start + (twins[each] - first_cell), PAGE, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED, shared_pages[gpu], 0);
    return start;
}

// Called before each job, since only a job can read a card's memory.
void apply_stuck_bits(void) {
    for (const struct allocation *each = allocations; each; each = each->next) {
        if (each->kind != ON_CARD)
            continue;
        uint64_t offset = stuck_cell(each->context->gpu) - each->first_cell;
        if (offset < each->size && machine_bit_is_stuck(each->context->gpu))
            ((char *)each->start)[offset] |= STUCK_MASK;
    }
}

// A simulated card can be larger than the host. Writing to all of it must not bring the host down.
CUresult check_host_can_hold(size_t further_bytes) {
    size_t held = 0, page = sysconf(_SC_PAGESIZE), resident_pages = 0, shared_pages = 0;
    for (const struct allocation *each = allocations; each; each = each->next)
        held += each->size;
    size_t limit = sysconf(_SC_PHYS_PAGES) * page / 2 / machine_gpu_count();
    FILE *usage = held > limit && held > EAGER_LIMIT ? fopen("/proc/self/statm", "re") : NULL;
    if (!usage)
        return CUDA_SUCCESS;
    bool known = fscanf(usage, "%*u %zu %zu", &resident_pages, &shared_pages) == 2;
    fclose(usage);
    if (!known || (resident_pages - shared_pages) * page + further_bytes <= limit)
        return CUDA_SUCCESS;
    fprintf(stderr, "simulated CUDA: this host can back only %llu MiB a card: lower --vram-mib\n",
            limit / MIB);
    return CUDA_ERROR_OPERATING_SYSTEM;
}
