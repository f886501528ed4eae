#include "tests/unit/kernels/numbers.h"

#include "kernels/host_dialect.h"
#include "kernels/scalar.h"
#include "proto/half.h"
#include "tests/unit/kernels/harness.h"

td_dtype number_random_dtype(void) {
    static const td_dtype dtypes[] = {TD_BOOL,    TD_INT8,     TD_UINT8,   TD_INT16,    TD_UINT16,  TD_INT32,
                                      TD_UINT32,  TD_INT64,    TD_UINT64,  TD_FLOAT16,  TD_FLOAT32, TD_FLOAT64,
                                      TD_FLOAT16, TD_BFLOAT16, TD_FLOAT32, TD_BFLOAT16, TD_FLOAT64};
    return PICK(dtypes);
}

bool number_is_float(td_dtype dtype) {
    return dtype == TD_FLOAT16 || dtype == TD_BFLOAT16 || dtype == TD_FLOAT32 || dtype == TD_FLOAT64;
}

double number_get(td_dtype dtype, const char *data, size_t i) {
    if (dtype == TD_FLOAT64)
        return ((const double *)data)[i];
    if (dtype == TD_FLOAT32)
        return ((const float *)data)[i];
    const uint16_t half = ((const uint16_t *)data)[i];
    return dtype == TD_FLOAT16 ? td_float16_to_float(half) : td_bfloat16_to_float(half);
}

void number_set(td_dtype dtype, char *data, size_t i, double value) {
    if (dtype == TD_FLOAT64)
        ((double *)data)[i] = value;
    else if (dtype == TD_FLOAT32)
        ((float *)data)[i] = (float)value;
    else if (dtype == TD_FLOAT16)
        ((uint16_t *)data)[i] = td_float16_from_float((float)value);
    else
        ((uint16_t *)data)[i] = bfloat_from_float((float)value);
}

void number_sum_add(number_sum *sum, td_dtype dtype, const char *data, size_t i) {
    if (dtype == TD_FLOAT64) {
        sum->real += number_get(dtype, data, i);
    } else if (number_is_float(dtype)) {
        sum->real = (float)sum->real + (float)number_get(dtype, data, i);
    } else {
        uint64_t bits = 0;
        memcpy(&bits, data + i * td_dtype_size(dtype), td_dtype_size(dtype));
        sum->bits = dtype == TD_BOOL ? sum->bits | bits : sum->bits + bits;
    }
}

void number_sum_store(const number_sum *sum, td_dtype dtype, char *data, size_t i) {
    if (number_is_float(dtype))
        number_set(dtype, data, i, sum->real);
    else
        memcpy(data + i * td_dtype_size(dtype), &sum->bits, td_dtype_size(dtype));
}

void numbers_make(td_dtype dtype, char *data, size_t count, number_kind kind) {
    if (dtype == TD_BOOL) {
        /* If half were true, so would nearly every sum be. */
        const size_t one_in = (size_t)random_size((int64_t)count) + 1;
        for (size_t i = 0; i < count; i++)
            data[i] = (char)(random_below(one_in) == 0);
    } else if (number_is_float(dtype) && kind != NUMBERS_ANY_BITS) {
        for (size_t i = 0; i < count; i++)
            number_set(dtype, data, i,
                       kind == NUMBERS_EXACT ? (double)random_below(15) - 7
                                             : (double)random_below((size_t)1 << 53) * 0x1p-52 - 1);
    }
}
