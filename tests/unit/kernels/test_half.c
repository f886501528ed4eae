#include "kernels/host_dialect.h"
#include "kernels/scalar.h"
#include "proto/half.h"
#include "tests/unit/kernels/harness.h"

#include <math.h>

typedef struct {
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
    int fraction_bits, bias;
    uint16_t infinity;
} format;

static format float16 = {td_float16_to_float, td_float16_from_float, 10, 15, 0x7c00};
static format bfloat16 = {td_bfloat16_to_float, bfloat_from_float, 7, 127, 0x7f80};

/* IEEE 754's definition. For the bits of infinity, it gives the number that would come next. */
static double value_of(const format *f, int magnitude) {
    const int one = 1 << f->fraction_bits, exponent = magnitude / one, fraction = magnitude % one;
    return ldexp(exponent ? one + fraction : 2 * fraction, exponent - f->bias - f->fraction_bits);
}

static void assert_narrows_to(const format *f, float value, int magnitude) {
    assert_int_equal(f->narrow(value), magnitude);
    assert_int_equal(f->narrow(-value), magnitude | 0x8000);
}

static void every_number_widens_exactly_and_comes_back(void **state) {
    const format *f = *state;
    for (uint16_t half = 0; half <= f->infinity; half++) {
        const float want = half == f->infinity ? INFINITY : (float)value_of(f, half);
        assert_int_equal(td_float_bits(f->widen(half)), td_float_bits(want));
        assert_int_equal(td_float_bits(f->widen(half | 0x8000)), td_float_bits(-want));
        assert_narrows_to(f, want, half);
    }
}

static void every_boundary_rounds_to_nearest_even(void **state) {
    const format *f = *state;
    for (int below = 0; below < f->infinity; below++) {
        const float tie = (float)((value_of(f, below) + value_of(f, below + 1)) / 2);
        assert_narrows_to(f, nextafterf(tie, 0), below);
        assert_narrows_to(f, tie, below + below % 2);
        assert_narrows_to(f, nextafterf(tie, INFINITY), below + 1);
    }
    assert_narrows_to(f, 0x1p-149F, 0);
    assert_narrows_to(f, 0x1.fffffep127F, f->infinity);
}

static void every_nan_keeps_its_sign_and_payload(void **state) {
    const format *f = *state;
    const int quiet = 1 << (f->fraction_bits - 1);
    for (uint16_t half = f->infinity + 1; half < 0x8000; half++) {
        assert_true(isnan(f->widen(half)));
        assert_int_equal(f->narrow(f->widen(half)), half | quiet);
        assert_int_equal(f->narrow(f->widen(half | 0x8000)), half | quiet | 0x8000);
    }
    /* A payload that is all in the dropped bits. */
    assert_int_equal(f->narrow(td_float_from_bits(0x7f800001)), f->infinity | quiet);
}

int main(void) {
    int failures = 0;
    for (int i = 0; i < 2; i++) {
        format *f = i ? &bfloat16 : &float16;
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(every_number_widens_exactly_and_comes_back, f),
            cmocka_unit_test_prestate(every_boundary_rounds_to_nearest_even, f),
            cmocka_unit_test_prestate(every_nan_keeps_its_sign_and_payload, f),
        };
        failures += cmocka_run_group_tests_name(i ? "bfloat16" : "float16", tests, NULL, NULL);
    }
    return failures;
}
