// What translated kernels are written in. The macros use the locals that ENTER declares.
#pragma once
#include "arithmetic.h"
#include "kernel.h"

#define RARELY(condition) __builtin_expect(!!(condition), 0)

#define ENTER()                                                                                    \
    uint64_t cycles = thread->cycles, bytes_moved = 0;                                             \
    const uint64_t watchdog_cycles = block->watchdog_cycles;                                       \
    struct window *const windows = block->windows;                                                 \
    const bool bad_sm = block->on_bad_sm;                                                          \
    enum thread_state state = THREAD_RETURNED;                                                     \
    bool carry = false

#define LEAVE(why) return thread->cycles = cycles, block->bytes_moved += bytes_moved, (why)

#define CALL(call)                                                                                 \
    thread->cycles = cycles;                                                                       \
    state = (call);                                                                                \
    cycles = thread->cycles;                                                                       \
    if (state != THREAD_RETURNED)                                                                  \
    LEAVE(state)

#define PAUSE(number, why)                                                                         \
    thread->resume_at = (number);                                                                  \
    state = (why);                                                                                 \
    goto paused;                                                                                   \
    resumed_##number:

#define RESUME(number)                                                                             \
    if (thread->resume_at == (number))                                                             \
    goto resumed_##number

#define CHECK_WATCHDOG()                                                                           \
    if (RARELY(cycles > watchdog_cycles))                                                          \
    return THREAD_TIMED_OUT

static inline bool holds(const struct window *window, uint64_t address, uint64_t size) {
    uint64_t offset = address - window->start;
    return offset < window->size && offset + size <= window->size;
}

// An address in any space but shared, once it is known to be aligned and inside an allocation.
// Threads run one after another, so the prefetch is for those that follow this one.
#define CELL(site, where, size)                                                                    \
    ({                                                                                             \
        uint64_t address = (where);                                                                \
        if (RARELY(address % (size)))                                                              \
            return THREAD_MISALIGNED;                                                              \
        if (RARELY(!holds(&windows[site], address, size))) {                                       \
            windows[site] = block->window_at(block, address);                                      \
            if (!holds(&windows[site], address, size))                                             \
                return THREAD_ILLEGAL_ADDRESS;                                                     \
        }                                                                                          \
        __builtin_prefetch((char *)address + 128, 0, 1);                                           \
        bytes_moved += (size);                                                                     \
        address;                                                                                   \
    })

#define SHARED_CELL(where, size)                                                                   \
    ({                                                                                             \
        uint64_t offset = (uint32_t)(where);                                                       \
        if (RARELY(offset % (size)))                                                               \
            return THREAD_MISALIGNED;                                                              \
        if (RARELY(offset + (size) > block->shared_bytes))                                         \
            return THREAD_ILLEGAL_ADDRESS;                                                         \
        block->shared + offset;                                                                    \
    })

enum shuffle { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX };

// The lane that a shuffle reads, or -1 where that is outside the lane's segment of the warp.
static inline int shuffle_source(enum shuffle mode, int lane, uint32_t operand, uint32_t bounds) {
    int by = operand & 31, segment = bounds >> 8 & 31;
    int edge = (lane & segment) | (bounds & 31 & ~segment);
    if (mode == SHUFFLE_UP)
        return lane - by >= edge ? lane - by : -1;
    int source = mode == SHUFFLE_DOWN   ? lane + by
                 : mode == SHUFFLE_BFLY ? lane ^ by
                                        : (lane & segment) | (by & ~segment);
    return source <= edge ? source : -1;
}

// What a lane that took no part gives is undefined, so here it is conspicuous.
static inline uint32_t offer_of(const struct block *block, int lane) {
    return block->lanes_met >> lane & 1 ? block->offers[lane] : 0xdeadbeef;
}

static inline uint32_t lanes_offering(const struct block *block, uint32_t value) {
    uint32_t lanes = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        lanes |= (uint32_t)(block->offers[lane] == value) << lane;
    return lanes & block->lanes_met;
}
