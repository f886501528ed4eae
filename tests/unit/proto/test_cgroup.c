/* In a made-up tree of cgroups, which is the working folder. */
#include "proto/resources.h"
#include "tests/unit/cmocka.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define GROUP(membership) (&(td_cgroup){".", membership})

static void write_file(const char *path, const char *contents) {
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(contents, file);
    fclose(file);
}

static int remove_one(const char *path, const struct stat *file, int type, struct FTW *walk) {
    (void)file;
    (void)type;
    (void)walk;
    return remove(path);
}

static int make_tree(void **state) {
    static char mount[32];
    snprintf(*state = mount, sizeof mount, "/tmp/cgroup-XXXXXX");
    return !mkdtemp(mount) || chdir(mount) || mkdir("a", 0700) || mkdir("a/b", 0700);
}

static int remove_tree(void **state) { return chdir("/") | nftw(*state, remove_one, 4, FTW_DEPTH); }

static void the_tightest_memory_limit_counts(void **state) {
    (void)state;
    write_file("a/b/memory.max", "max\n");
    assert_int_equal(td_cgroup_memory_bytes(GROUP("0::/a/b\n")), SIZE_MAX);
    write_file("a/memory.max", "3000\n");
    write_file("memory.max", "5000\n");
    assert_int_equal(td_cgroup_memory_bytes(GROUP("0::/a/b\n")), 3000);
    assert_int_equal(td_cgroup_memory_bytes(GROUP("0::/not/mounted/here\n")), 5000);
    assert_int_equal(mkdir("memory", 0700), 0);
    write_file("memory/memory.limit_in_bytes", "7000\n");
    assert_int_equal(td_cgroup_memory_bytes(GROUP("5:cpu:/a\n4:memory:/box\n0::/a\n")), 7000);
    assert_int_equal(td_cgroup_memory_bytes(GROUP("")), SIZE_MAX);
}

static void the_tightest_quota_counts_in_version_2(void **state) {
    (void)state;
    write_file("a/b/cpu.max", "max 100000\n");
    assert_int_equal(td_cgroup_millicores(GROUP("0::/a/b\n")), SIZE_MAX);
    write_file("a/cpu.max", "150000 100000\n");
    write_file("cpu.max", "40000 10000\n");
    assert_int_equal(td_cgroup_millicores(GROUP("0::/a/b\n")), 1500);
    assert_int_equal(td_cgroup_millicores(GROUP("4:memory:/\n0::/container/a/b\n")), 1500);
    assert_int_equal(td_cgroup_millicores(GROUP("0::/\n")), 4000);
}

static void the_tightest_quota_counts_in_version_1(void **state) {
    (void)state;
    assert_int_equal(mkdir("cpu", 0700) | mkdir("cpu/job", 0700), 0);
    write_file("cpu/cpu.cfs_period_us", "100000\n");
    write_file("cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(td_cgroup_millicores(GROUP("1:cpu:/\n0::/\n")), SIZE_MAX);
    write_file("cpu/cpu.cfs_quota_us", "300000\n");
    write_file("cpu/job/cpu.cfs_period_us", "50000\n");
    write_file("cpu/job/cpu.cfs_quota_us", "25000\n");
    assert_int_equal(td_cgroup_millicores(GROUP("3:cpuset:/job\n2:cpuacct:/job\n1:cpu:/\n")), 3000);
    assert_int_equal(td_cgroup_millicores(GROUP("1:cpuacct,cpu:/docker/id/job\n")), 500);
    assert_int_equal(rename("cpu", "cpu,cpuacct"), 0);
    assert_int_equal(td_cgroup_millicores(GROUP("1:cpu,cpuacct:/job\n")), 500);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_tree, remove_tree)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_tightest_memory_limit_counts),
        TEST(the_tightest_quota_counts_in_version_2),
        TEST(the_tightest_quota_counts_in_version_1),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
