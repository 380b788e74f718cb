// PTX arithmetic for which C has no operator, or has one that behaves otherwise.
#pragma once
#include "float_formats.h"
#include <fenv.h>
#include <stdbool.h>

// A GPU does not trap on division by zero, nor on the most negative number over -1.
#define IS_MINUS_ONE(value) ((value) < 0 && (value) == -1)
#define QUOTIENT(a, b) ((b) == 0 ? -1 : IS_MINUS_ONE(b) ? -(a) : (a) / (b))
#define REMAINDER(a, b) ((b) == 0 ? -1 : IS_MINUS_ONE(b) ? 0 : (a) % (b))

// An integer with `digits` bits besides its sign: the nearest in range, and 0 for NaN.
#define SATURATED(type, value, digits, is_signed)                                                  \
    ({                                                                                             \
        const __int128 top = (__int128)1 << (digits), bottom = (is_signed) ? -top : 0;             \
        __auto_type wanted = (value);                                                              \
        wanted != wanted   ? (type)0                                                               \
        : wanted >= top    ? (type)(top - 1)                                                       \
        : wanted <= bottom ? (type)bottom                                                          \
                           : (type)wanted;                                                         \
    })

#define PINNED(value)                                                                              \
    ({                                                                                             \
        volatile __typeof__(value) pinned = (value);                                               \
        pinned;                                                                                    \
    })

#define ROUNDED(type, direction, value)                                                            \
    ({                                                                                             \
        fesetround(direction);                                                                     \
        volatile type rounded = (value);                                                           \
        fesetround(FE_TONEAREST);                                                                  \
        rounded;                                                                                   \
    })

static inline float flush_subnormal(float value) {
    return __builtin_fabsf(value) < 0x1p-126f ? __builtin_copysignf(0, value) : value;
}

static inline double clamp_to_unit(double value) {
    return value > 1 ? 1 : value > 0 ? value : 0;
}

// A bad multiprocessor's single-precision unit has one mantissa bit of its result stuck at 1.
static inline float as_this_sm_computes(float value, bool bad_sm) {
    return __builtin_expect(bad_sm, 0) ? from_f32(to_f32(value) | 1u << 9) : value;
}

static inline int bit_length(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}

static inline uint64_t reverse_bits(uint64_t value, int width) {
    uint64_t reversed = 0;
    for (int bit = 0; bit < width; bit++)
        reversed = reversed << 1 | (value >> bit & 1);
    return reversed;
}

static inline uint64_t low_bits(int count) {
    return count < 64 ? (1ull << count) - 1 : ~0ull;
}

// A signed `value` arrives extended, so a field that passes its top is filled with its sign.
static inline uint64_t extract_field(uint64_t value, int start, int length, bool is_signed) {
    uint64_t shifted = is_signed    ? (uint64_t)((int64_t)value >> (start < 64 ? start : 63))
                       : start < 64 ? value >> start
                                    : 0;
    bool negative = is_signed && length > 0 && length < 64 && (shifted >> (length - 1) & 1);
    return negative ? shifted | ~low_bits(length) : shifted & low_bits(length);
}

static inline uint64_t insert_field(uint64_t field, uint64_t value, int start, int length) {
    if (start >= 64)
        return value;
    uint64_t mask = low_bits(length) << start;
    return (value & ~mask) | (field << start & mask);
}

static inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (int place = 0; place < 4; place++, selectors >>= 4) {
        int8_t byte = bytes >> 8 * (selectors & 7);
        result |= (uint32_t)(uint8_t)(selectors & 8 ? byte >> 7 : byte) << 8 * place;
    }
    return result;
}

static inline uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t truth_table) {
    uint32_t result = 0;
    for (int row = 0; row < 8; row++)
        if (truth_table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}
