/* The maps that are not plain sums. tests/conformance checks scalar.h itself against NumPy. */
#include "kernels/host_dialect.h"
#include "kernels/scalar.h"
#include "tests/unit/kernels/harness.h"
#include "tests/unit/kernels/numbers.h"

enum { MAX_AXES = 4, MAX_COUNT = 20000 };

static void functions_give_worked_values(void **state) {
    (void)state;
    assert_int_equal(scalar_apply(JOB_DIVIDE, SCALAR_I8, 0xf9, 2), 0xfd);    /* -7 / 2 is -3. */
    assert_int_equal(scalar_apply(JOB_DIVIDE, SCALAR_I8, 0x80, 0xff), 0x80); /* -128 / -1 wraps. */
    assert_int_equal(scalar_apply(JOB_DIVIDE, SCALAR_U32, 7, 0), 0);
    assert_int_equal(scalar_apply(JOB_MAXIMUM, SCALAR_F16, 0x8000, 0), 0);
    assert_int_equal(scalar_apply(JOB_MINIMUM, SCALAR_F16, 0, 0x8000), 0x8000);
    assert_int_equal(scalar_apply(JOB_MINIMUM, SCALAR_F16, 0xfc00, 0x7e00), 0x7e00);
    assert_int_equal(scalar_cast(SCALAR_F32, SCALAR_U8, td_float_bits(300)), 255);
    assert_int_equal(scalar_cast(SCALAR_F32, SCALAR_I8, td_float_bits(-1e9F)), 0x80);
    assert_int_equal(scalar_cast(SCALAR_F32, SCALAR_E4M3, td_float_bits(448)), 0x7e);
    assert_int_equal(scalar_cast(SCALAR_I8, SCALAR_U16, 0xff), 0xffff);
    /* Just above a tie, which float32 would round to the tie itself. */
    assert_int_equal(scalar_cast(SCALAR_F64, SCALAR_F16, bits_from_double(1 + 0x1p-11 + 0x1p-40)), 0x3c01);
}

static const char *find_source(const job_map *map, size_t s, int64_t i) {
    int64_t at = map->broadcasts[s].axes ? 0 : i;
    for (int a = map->broadcasts[s].n_axes - 1; a >= 0; a--) {
        at += i % map->broadcasts[s].axes[a].size * map->broadcasts[s].axes[a].src_stride;
        i /= map->broadcasts[s].axes[a].size;
    }
    return (char *)map->srcs[s].allocation->base + map->srcs[s].offset_bytes +
           (size_t)at * td_dtype_size(job_map_src_dtype(map));
}

static void map_element(const job_map *map, char *dst, const char *x, const char *y) {
    const scalar_type from = job_type_of(job_map_src_dtype(map)), to = job_type_of(map->dtype);
    union {
        uint64_t bits;
        scalar_complex_float c64;
        scalar_complex_double c128;
    } a = {0}, b = {0};
    memcpy(&a, x, SCALAR_BYTES(from));
    memcpy(&b, y, SCALAR_BYTES(from));
    if (map->cast_from)
        a.bits = scalar_cast(from, to, map->function == JOB_TRUNCATE ? scalar_truncate(from, to, a.bits) : a.bits);
    else if (to == SCALAR_C64)
        a.c64 = scalar_complex_apply_float(map->function, a.c64, b.c64);
    else if (to == SCALAR_C128)
        a.c128 = scalar_complex_apply_double(map->function, a.c128, b.c128);
    else
        a.bits = scalar_apply(map->function, to, a.bits, b.bits);
    memcpy(dst, &a, SCALAR_BYTES(to));
}

static void map_serially(const job_map *map, char *dst) {
    for (int64_t i = 0; i < map->count; i++)
        map_element(map, dst + (size_t)i * td_dtype_size(map->dtype), find_source(map, 0, i),
                    find_source(map, map->n_srcs - 1, i));
}

static td_dtype part_of(td_dtype dtype) {
    return dtype == TD_COMPLEX64 ? TD_FLOAT32 : dtype == TD_COMPLEX128 ? TD_FLOAT64 : dtype;
}

/* A function of bits must give the very same NaN. */
static bool fixes_its_nans(job_function function) {
    return (size_t)function < JOB_N_ELEMENTWISE && job_functions[function].takes & JOB_FLOAT_BITS;
}

/* Returns how many elements the source has. */
static size_t broadcast_randomly(job_broadcast *broadcast, job_axis *axes, const int64_t *sizes, int n_axes) {
    int64_t dst_stride = 1, src_stride = random_below(8) ? 1 : 2;
    for (int a = n_axes - 1; a >= 0; a--) {
        axes[a] = (job_axis){sizes[a], dst_stride, random_below(2) ? src_stride : 0};
        dst_stride *= sizes[a];
        src_stride *= axes[a].src_stride ? sizes[a] : 1;
    }
    *broadcast = (job_broadcast){axes, job_merge_axes(axes, n_axes)};
    return (size_t)src_stride;
}

/* `map` has its function, dtypes and number of sources. */
static void check_map(job_map map) {
    const td_dtype from = job_map_src_dtype(&map);
    const size_t src_width = td_dtype_size(from), width = td_dtype_size(map.dtype);
    const int n_axes = 1 + (int)random_below(MAX_AXES);
    int64_t sizes[MAX_AXES];
    map.count = 1;
    for (int a = n_axes - 1; a >= 0; a--)
        map.count *= sizes[a] = random_size(MAX_COUNT / map.count);
    const number_kind kind = (number_kind)random_below(3);
    region dst, want, srcs[2];
    job_axis axes[2][MAX_AXES];
    job_operand operands[2];
    region_init_output(&dst, (size_t)map.count * width, width);
    for (size_t s = 0; s < map.n_srcs; s++) {
        const size_t count =
            random_below(2) ? broadcast_randomly(&map.broadcasts[s], axes[s], sizes, n_axes) : (size_t)map.count;
        region_init_input(&srcs[s], count * src_width, src_width);
        const region *src = !map.broadcasts[s].axes && src_width == width && random_below(3) == 0 ? &dst : &srcs[s];
        numbers_make(part_of(from), src->data, count * src_width / td_dtype_size(part_of(from)), kind);
        operands[s] = src->operand;
    }
    map.dst = dst.operand;
    map.srcs = operands;
    region_init_copy(&want, &dst);
    map_serially(&map, want.data);
    check_variants(&(job){JOB_MAP, .map = map}, &dst, &want,
                   fixes_its_nans(map.function) ? TD_DTYPE_NONE : part_of(map.dtype));
    region_deinit(&dst);
    region_deinit(&want);
    for (size_t s = 0; s < map.n_srcs; s++)
        region_deinit(&srcs[s]);
}

static const td_dtype dtypes[] = {TD_FLOAT16, TD_BFLOAT16,    TD_FLOAT32,       TD_FLOAT64,   TD_INT8,      TD_INT16,
                                  TD_INT32,   TD_INT64,       TD_UINT8,         TD_UINT16,    TD_UINT32,    TD_UINT64,
                                  TD_BOOL,    TD_FLOAT8_E5M2, TD_FLOAT8_E4M3FN, TD_COMPLEX64, TD_COMPLEX128};
enum { N_REALS = COUNT(dtypes) - 2 };

static void every_function_equals_the_serial_loop(void **state) {
    (void)state;
    int number = 0;
    for (int round = 0; round < 8; round++) {
        for (job_function function = 0; (size_t)function < JOB_N_ELEMENTWISE; function++) {
            for (size_t i = 0; i < COUNT(dtypes); i++) {
                random_start(number++);
                if (job_has_kernel(function, dtypes[i]))
                    check_map((job_map){function, dtypes[i], .n_srcs = job_functions[function].n_inputs});
            }
        }
    }
}

static void assert_refused(job_function function, td_dtype dtype, const char *message) {
    td_status st;
    assert_int_equal(job_check_dtype(function, dtype, &st), TD_INVALID_ARGUMENT);
    assert_string_equal(st.message, message);
    assert_false(job_has_kernel(function, dtype));
}

static void a_refusal_lists_the_dtypes_that_have_forms(void **state) {
    (void)state;
    assert_refused(JOB_ADD, TD_BOOL, "expected integers, floats of 16 bits or more or complex numbers, got bool");
    assert_refused(JOB_MAXIMUM, TD_COMPLEX64, "expected integers or floats of 16 bits or more, got complex64");
    assert_refused(JOB_SQRT, TD_INT32, "expected floats of 16 bits or more or complex numbers, got int32");
    static const td_dtype never[] = {TD_STRING, TD_QINT8, TD_QUINT8, TD_FLOAT8_E5M2, TD_FLOAT8_E4M3FN};
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        const bool is_number = dtypes[i] != TD_BOOL && dtypes[i] != TD_FLOAT8_E5M2 && dtypes[i] != TD_FLOAT8_E4M3FN;
        assert_int_equal(job_has_kernel(JOB_MULTIPLY, dtypes[i]), is_number);
    }
    for (size_t i = 0; i < COUNT(never); i++)
        assert_int_equal(job_check_dtype(JOB_MULTIPLY, never[i], NULL), TD_INVALID_ARGUMENT);
    assert_int_equal(job_check_dtype(JOB_ADD, TD_COMPLEX64, NULL), TD_OK);
    assert_false(job_has_kernel(JOB_ADD, TD_COMPLEX64));
}

static void casts_equal_the_serial_loop(void **state) {
    (void)state;
    for (size_t number = 0; number < 4 * N_REALS * N_REALS; number++) {
        random_start((int)number);
        const td_dtype from = dtypes[number % N_REALS], to = dtypes[number / N_REALS % N_REALS];
        const bool truncates = number_is_float(from) && number_is_float(to) && random_below(2);
        if (from != to)
            check_map((job_map){truncates ? JOB_TRUNCATE : JOB_CAST, to, .n_srcs = 1, .cast_from = from});
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_give_worked_values),
        cmocka_unit_test(every_function_equals_the_serial_loop),
        cmocka_unit_test(a_refusal_lists_the_dtypes_that_have_forms),
        cmocka_unit_test(casts_equal_the_serial_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
