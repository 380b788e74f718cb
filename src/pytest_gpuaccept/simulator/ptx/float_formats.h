// Floats from their bits and back. The 16-bit ones are written out, since gcc 11 has no such type.
#pragma once
#include <stdint.h>

static inline float from_f32(uint32_t bits) {
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t to_f32(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double from_f64(uint64_t bits) {
    double value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t to_f64(double value) {
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float from_f16(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, rest = (uint32_t)(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00)
        return from_f32(sign | 0x7f800000 | rest);
    return from_f32(sign | rest) * 0x1p112f; // 112 is the difference between the exponent biases
}

static inline uint16_t to_f16(double value) {
    uint16_t sign = to_f64(value) >> 48 & 0x8000;
    double size = __builtin_fabs(value);
    if (size != size)
        return 0x7fff;
    if (size >= 65520)
        return sign | 0x7c00;
    int exponent = size < 0x1p-14 ? -14 : __builtin_ilogb(size);
    // The mantissa's leading one, and any carry from rounding, add to the exponent field.
    int mantissa = (int)__builtin_rint(__builtin_scalbn(size, 10 - exponent));
    return sign | (((exponent + 14) << 10) + mantissa);
}

static inline float from_bf16(uint16_t bits) {
    return from_f32((uint32_t)bits << 16);
}

// Rounds away a float's lowest bits, to the nearest and ties to even.
static inline uint32_t without_low_bits(float value, int count) {
    uint32_t bits = value == value ? to_f32(value) : 0x7fc00000;
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count << count;
}

static inline uint16_t to_bf16(float value) {
    return without_low_bits(value, 16) >> 16;
}
