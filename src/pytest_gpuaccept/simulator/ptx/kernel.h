// What a translated module and the stand-in driver know of each other.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { WARP_SIZE = 32 };

// The failures have the values of the CUresult that each becomes.
enum thread_state {
    THREAD_READY,
    THREAD_AT_WARP,
    THREAD_AT_BARRIER,
    THREAD_RETURNED,
    THREAD_EXITED,
    THREAD_ILLEGAL_ADDRESS = 700,
    THREAD_TIMED_OUT = 702,
    THREAD_MISALIGNED = 716,
    THREAD_TRAPPED = 719,
};

struct extent {
    uint32_t x, y, z;
};

// Addresses that are known to be valid: an access of up to `size` bytes from `start`.
struct window {
    uint64_t start, size;
};

struct thread {
    struct extent index;
    uint32_t lane;
    enum thread_state state;
    uint32_t resume_at; // the pause to go on from; 0 at the start
    uint32_t members;   // the lanes that it waits for; 0 for whichever reach the same instruction
    uint32_t offer;     // what it brings to a shuffle, vote or barrier
    uint64_t cycles;
    uint64_t *saved; // its registers during a pause
    char *local;
};

struct block {
    struct extent index, size, grid;
    uint32_t sm, sm_count;
    bool on_bad_sm;
    const char *arguments;
    char *shared;
    uint32_t shared_bytes, dynamic_shared_bytes;
    uint32_t lanes_met, offers[WARP_SIZE];
    uint32_t barrier_arrivals, barrier_votes;
    uint64_t bytes_moved, watchdog_cycles;
    double cycles_per_ns;
    struct window *windows; // one for each memory instruction
    // The valid range that holds an address, or an empty one.
    struct window (*window_at)(const struct block *, uint64_t address);
};

struct parameter {
    uint32_t offset, size;
};

// A module exports module_kernels, module_symbols and module_access_sites. Lists end in zeros.
struct kernel {
    const char *name;
    enum thread_state (*run)(struct block *, struct thread *);
    const struct parameter *parameters;
    uint32_t argument_bytes, shared_bytes, local_bytes, pauses, saved_registers;
};

struct symbol {
    const char *name;
    void *address;
    uint64_t size;
};
