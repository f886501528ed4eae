/* The part of scalar.h that is the same for float and double. REAL is one of them, and OF_REAL(name) appends its name.
 */

/* Rounds toward zero. What is out of range gives the nearest integer of the type, and NaN gives 0. */
DEVICE uint64_t OF_REAL(scalar_saturate)(scalar_type to, REAL value) {
    const uint64_t top = scalar_top_bit(to);
    if (to == SCALAR_BOOL)
        return value != 0;
    if (SCALAR_KIND(to) == SCALAR_UNSIGNED)
        return value >= 2 * (REAL)top ? scalar_mask(to) : value > 0 ? (uint64_t)value : 0;
    if (value >= (REAL)top)
        return top - 1;
    return value > -(REAL)top ? (uint64_t)(int64_t)value & scalar_mask(to) : value < 0 ? top : 0;
}

#define COMPLEX OF_REAL(scalar_complex)
typedef struct {
    REAL re, im;
} COMPLEX;

DEVICE COMPLEX OF_REAL(scalar_pair)(REAL re, REAL im) {
    COMPLEX z;
    z.re = re, z.im = im;
    return z;
}

DEVICE REAL OF_REAL(scalar_magnitude)(REAL x) { return x > 0 ? x : 0 - x; }

DEVICE COMPLEX OF_REAL(scalar_complex_product)(COMPLEX x, COMPLEX y) {
    return OF_REAL(scalar_pair)(x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re);
}

/* Smith's method, which scales by the divisor's larger part so that no square overflows. */
DEVICE COMPLEX OF_REAL(scalar_complex_quotient)(COMPLEX x, COMPLEX y) {
    if (y.re == 0 && y.im == 0)
        return OF_REAL(scalar_pair)(x.re / OF_REAL(scalar_magnitude)(y.re), x.im / OF_REAL(scalar_magnitude)(y.re));
    if (OF_REAL(scalar_magnitude)(y.re) < OF_REAL(scalar_magnitude)(y.im)) { /* Divide both by i. */
        x = OF_REAL(scalar_pair)(x.im, -x.re);
        y = OF_REAL(scalar_pair)(y.im, -y.re);
    }
    const REAL ratio = y.im / y.re, scale = y.re + y.im * ratio;
    return OF_REAL(scalar_pair)((x.re + x.im * ratio) / scale, (x.im - x.re * ratio) / scale);
}

/* The root with no negative real part. Zeros and infinities are treated as C's csqrt treats them. */
DEVICE COMPLEX OF_REAL(scalar_complex_root)(COMPLEX z) {
    const REAL infinity = float_from_bits(0x7f800000U);
    const REAL re = OF_REAL(scalar_magnitude)(z.re), im = OF_REAL(scalar_magnitude)(z.im);
    if (im == infinity || (re == 0 && im == 0))
        return OF_REAL(scalar_pair)(im, z.im);
    const REAL larger = re > im ? re : im, ratio = (re > im ? im : re) / larger;
    /* sqrt((|re| + |z|) / 2), scaled so that it neither overflows nor passes through denormals. */
    const REAL scale = larger > 1 ? 0.5F : 0x1p28F;
    const REAL factor = ((re > im ? 1 : ratio) + OF_REAL(root_of)(1 + ratio * ratio)) / 2;
    const REAL root = re == infinity ? re : OF_REAL(root_of)(larger * scale * scale * factor) / scale;
    if (z.re >= 0)
        return OF_REAL(scalar_pair)(root, z.im / (2 * root));
    return OF_REAL(scalar_pair)(im / (2 * root), OF_REAL(bits_from)(z.im) >> (8 * sizeof(REAL) - 1) ? -root : root);
}

/* The FLOATS and COMPLEX forms of each row, as scalar_ADD_float, scalar_complex_ADD_float and so on. */
#define FUNCTION(name, op, summary, n_inputs, inputs, output, integers, floats, complex)                               \
    DEVICE REAL OF_REAL(scalar_##name)(REAL x, REAL y) { return (void)y, SCALAR_ON_VALUES_##floats; }                  \
    DEVICE COMPLEX OF_REAL(scalar_complex_##name)(COMPLEX x, COMPLEX y) { return (void)y, SCALAR_ON_PAIRS_##complex; }
#include "kernels/functions.def"
#undef FUNCTION

/* The function is a row with a COMPLEX form. */
DEVICE COMPLEX OF_REAL(scalar_complex_apply)(job_function function, COMPLEX x, COMPLEX y) {
    switch ((int)function) {
#define FUNCTION(name, op, summary, n_inputs, inputs, output, integers, floats, complex)                               \
    case JOB_##name:                                                                                                   \
        return OF_REAL(scalar_complex_##name)(x, y);
#include "kernels/functions.def" // NOLINT(readability-duplicate-include)
#undef FUNCTION
    }
    return x;
}

#undef COMPLEX
#undef REAL
#undef OF_REAL
