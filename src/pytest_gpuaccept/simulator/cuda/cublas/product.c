// Computing a matrix product on the CPU, as a card would round it.
#include "product.h"
#include "float_formats.h"
#include <stdlib.h>
#include <string.h>

enum { LANES = 8, TILE_ROWS = 4, TILE_COLUMNS = 2, TF32_DROPPED_BITS = 13 };
// Any thousand products in a row hold one bad one.
enum { PRODUCTS_BETWEEN_SLIPS = 1000, FIRST_SLIP = 613 };

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

// An operand as floats, in lines along the depth of the product, padded with zeros.
struct packed {
    float *values;
    size_t length, capacity;
};

static size_t element_bytes(const struct matrix *matrix) {
    return matrix->type == CUDA_R_32F ? 4 : 2;
}

static size_t rounded_up(size_t count, size_t step) {
    return (count + step - 1) / step * step;
}

static CUresult check_matrix(CUcontext context, const struct matrix *matrix) {
    size_t span = matrix->rows && matrix->columns
                      ? (size_t)matrix->stride * (matrix->columns - 1) + matrix->rows
                      : 0;
    CUdeviceptr start = (CUdeviceptr)matrix->start;
    REQUIRE(start % element_bytes(matrix) == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
    REQUIRE(can_reach(context, start, span * element_bytes(matrix)), CUDA_ERROR_ILLEGAL_ADDRESS);
    return CUDA_SUCCESS;
}

static inline float element(const void *start, cudaDataType type, size_t index) {
    if (type == CUDA_R_32F)
        return ((const float *)start)[index];
    uint16_t bits = ((const uint16_t *)start)[index];
    return type == CUDA_R_16F ? from_f16(bits) : from_bf16(bits);
}

static void store(const struct matrix *matrix, size_t index, float value) {
    if (matrix->type == CUDA_R_32F)
        ((float *)matrix->start)[index] = value;
    else
        ((uint16_t *)matrix->start)[index] =
            matrix->type == CUDA_R_16F ? to_f16(value) : to_bf16(value);
}

static void pack(struct packed *packed, struct matrix from, bool by_column, enum unit unit) {
    size_t lines = by_column ? from.columns : from.rows,
           depth = by_column ? from.rows : from.columns;
    packed->length = rounded_up(depth, LANES);
    size_t count = rounded_up(lines, TILE_ROWS) * packed->length;
    if (count > packed->capacity)
        packed->values = realloc(packed->values, (packed->capacity = count) * sizeof(float));
    memset(packed->values, 0, count * sizeof(float));
    for (size_t line = 0; line < lines; line++) {
        float *restrict to = packed->values + line * packed->length;
        if (by_column)
            for (size_t each = 0; each < depth; each++)
                to[each] = element(from.start, from.type, line * from.stride + each);
        else
            for (size_t each = 0; each < depth; each++)
                to[each] = element(from.start, from.type, each * from.stride + line);
        if (unit == UNIT_TF32)
            for (size_t each = 0; each < depth; each++)
                to[each] = from_f32(without_low_bits(to[each], TF32_DROPPED_BITS));
    }
}

static void finish_entry(const struct product *product, int row, int column, const lanes *partial) {
    const struct matrix *c = &product->c;
    if (row >= c->rows || column >= c->columns)
        return;
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += (*partial)[lane];
    size_t index = (size_t)column * c->stride + row;
    // With beta 0, cuBLAS never reads c, which may hold NaN.
    float kept = product->beta ? product->beta * element(c->start, c->type, index) : 0;
    store(c, index, product->alpha * sum + kept);
}

static void multiply_tile(const struct product *product, const struct packed *a,
                          const struct packed *b, int top, int left) {
    const lanes *rows = (lanes *)(a->values + top * a->length);
    const lanes *columns = (lanes *)(b->values + left * b->length);
    size_t steps = a->length / LANES;
    lanes sums[TILE_ROWS][TILE_COLUMNS] = {0};
    for (size_t step = 0; step < steps; step++)
        for (int row = 0; row < TILE_ROWS; row++)
            for (int column = 0; column < TILE_COLUMNS; column++)
                sums[row][column] += rows[row * steps + step] * columns[column * steps + step];
    for (int row = 0; row < TILE_ROWS; row++)
        for (int column = 0; column < TILE_COLUMNS; column++)
            finish_entry(product, top + row, left + column, &sums[row][column]);
}

static void maybe_slip(int gpu, const struct matrix *c) {
    static unsigned long counts[MAX_GPUS];
    if (!machine_card(gpu)->defects.silent_arithmetic)
        return;
    size_t entry = (size_t)(c->columns / 2) * c->stride + c->rows / 3;
    if (++counts[gpu] % PRODUCTS_BETWEEN_SLIPS == FIRST_SLIP)
        ((char *)c->start)[entry * element_bytes(c)] ^= 1;
}

CUresult run_product(CUcontext context, void *details, double *seconds) {
    static struct packed a, b; // jobs run under the driver's lock
    const struct product *product = details;
    const struct matrix *c = &product->c;
    TRY(check_matrix(context, &product->a));
    TRY(check_matrix(context, &product->b));
    TRY(check_matrix(context, c));
    pack(&a, product->a, product->transpose_a, product->unit);
    pack(&b, product->b, !product->transpose_b, product->unit);
    for (int top = 0; top < c->rows; top += TILE_ROWS)
        for (int left = 0; left < c->columns; left += TILE_COLUMNS)
            multiply_tile(product, &a, &b, top, left);
    maybe_slip(gpu_of(context), c);
    int depth = product->transpose_a ? product->a.rows : product->a.columns;
    *seconds = 2.0 * c->rows * c->columns * depth / flops_per_s(gpu_of(context), product->unit);
    return CUDA_SUCCESS;
}
