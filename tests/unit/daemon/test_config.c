#include "daemon/base/config.h"
#include "daemon/base/setting.h"
#include "tests/unit/cmocka.h"

static void sizes_are_read_as_people_type_them(void **state) {
    (void)state;
    static const struct {
        const char *text;
        size_t bytes;
    } good[] = {{"0", 0},           {"4096", 4096},   {"12b", 12},      {"2k", 2048},   {"1.5M", 3 << 19},
                {"1 GiB", 1 << 30}, {"1gb", 1 << 30}, {"1Gi", 1 << 30}, {"12.5%", 125}, {"99999999999T", INT64_MAX}};
    static const char *const bad[] = {"", "G", "-1", "1e3", "0x10", "1,5G", "1GG", "1 G B", "nan"};
    size_t size;
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        assert_int_equal(setting_parse_size(&size, good[i].text, 1000, NULL), TD_OK);
        assert_int_equal(size, good[i].bytes);
    }
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(setting_parse_size(&size, bad[i], 1000, NULL), TD_INVALID_ARGUMENT);
    assert_int_equal(setting_parse_size(&size, "50%", 0, NULL), TD_INVALID_ARGUMENT);
}

static void the_last_flag_wins_in_either_spelling(void **state) {
    (void)state;
    char *const argv[] = {"tensord", "--memory", "1G", "--socket=a=b", "--memory=2M", "--log-level", "DEBUG"};
    config c;
    td_status st;
    assert_int_equal(config_parse(&c, sizeof argv / sizeof *argv, argv, &st), TD_OK);
    assert_int_equal(c.memory_bytes, 2 << 20);
    assert_string_equal(c.socket, "a=b");
    assert_int_equal(c.log_level, LOG_LEVEL_DEBUG);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(the_last_flag_wins_in_either_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
