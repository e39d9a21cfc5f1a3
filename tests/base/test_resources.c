#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/resources.h"
#include "base/util.h"
#include "support/check.h"

static int make_root(void **state)
{
    *state = strdup("/tmp/batchd-root-XXXXXX");
    return !*state || !mkdtemp(*state);
}

static int remove_entry(const char *path, BD_UNUSED const struct stat *status, BD_UNUSED int kind,
                        BD_UNUSED struct FTW *walk)
{
    return remove(path);
}

static int remove_root(void **state)
{
    BD_AUTO_FREE char *root = *state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void assert_memory(const char *root, size_t limit, size_t unused, size_t room, const char *name)
{
    bd_memory_info memory = bd_memory_measure_under(root);
    assert_int_equal(memory.limit, limit);
    assert_int_equal(memory.unused, unused);
    assert_int_equal(memory.room, room);
    assert_non_null(strstr(memory.room_limit_name, name));
}

static void the_cpu_quota_is_the_tightest_of_a_cgroup_and_its_parents(void **state)
{
    assert_int_equal(bd_cgroup_cores_under(*state), INT_MAX);

    put(*state, "/proc/self/cgroup", "0::/pod/app\n");
    put(*state, "/sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
    assert_int_equal(bd_cgroup_cores_under(*state), INT_MAX);
    put(*state, "/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    assert_int_equal(bd_cgroup_cores_under(*state), 3);

    put(*state, "/proc/self/cgroup", "5:memory:/free\n4:cpu,cpuacct:/free\n0::/\n");
    put(*state, "/sys/fs/cgroup/cpu,cpuacct/free/cpu.cfs_quota_us", "-1\n");
    put(*state, "/sys/fs/cgroup/cpu,cpuacct/free/cpu.cfs_period_us", "100000\n");
    put(*state, "/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
    put(*state, "/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
    assert_int_equal(bd_cgroup_cores_under(*state), 2);
}

static void without_a_limit_the_room_is_what_the_machine_has_available(void **state)
{
    put(*state, "/proc/self/cgroup", "0::/unit\n");
    put(*state, "/sys/fs/cgroup/unit/memory.max", "max\n");
    put(*state, "/proc/self/status", "Name:\tbatchd\nVmRSS:\t     100 kB\n");
    put(*state, "/proc/meminfo", "MemFree:   10 kB\nMemAvailable:   500 kB\nSwapFree:   20 kB\n");
    size_t total = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);

    assert_memory(*state, total, total - (100 << 10), 520 << 10, "machine");
}

static void the_tightest_group_above_the_process_sets_the_limit(void **state)
{
    put(*state, "/proc/self/cgroup", "0::/slice/unit\n");
    put(*state, "/sys/fs/cgroup/slice/unit/memory.max", "max\n");
    put(*state, "/sys/fs/cgroup/slice/memory.max", "5000\n");
    put(*state, "/sys/fs/cgroup/memory.max", "7000\n");
    assert_memory(*state, 5000, 5000, 5000, "cgroup");

    put(*state, "/sys/fs/cgroup/slice/unit/memory.high", "4000\n");
    assert_memory(*state, 4000, 4000, 4000, "cgroup");
}

static void neighbours_and_tmpfs_take_room_but_page_cache_does_not(void **state)
{
    put(*state, "/proc/self/cgroup", "0::/pod/app\n");
    put(*state, "/proc/self/status", "VmRSS:\t1 kB\n");
    put(*state, "/sys/fs/cgroup/pod/app/memory.max", "6024\n");
    put(*state, "/sys/fs/cgroup/pod/memory.max", "9000\n");
    put(*state, "/sys/fs/cgroup/pod/memory.current", "8900\n");
    put(*state, "/sys/fs/cgroup/pod/memory.stat",
        "file 4000\nshmem 1000\ninactive_file 2000\nactive_file 1000\n");
    assert_memory(*state, 6024, 5000, 3100, "cgroup");

    put(*state, "/sys/fs/cgroup/pod/memory.high", "5024\n");
    assert_memory(*state, 5024, 4000, 0, "cgroup");
}

static void a_version_1_container_sees_its_limit_at_the_root(void **state)
{
    put(*state, "/proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n");
    put(*state, "/sys/fs/cgroup/memory/memory.limit_in_bytes", "6000\n");
    put(*state, "/sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n");
    put(*state, "/sys/fs/cgroup/memory/memory.stat",
        "inactive_file 1\nactive_file 2\ntotal_inactive_file 300\ntotal_active_file 400\n");

    assert_memory(*state, 6000, 6000, 1700, "cgroup");
}

static void a_resource_limit_counts_what_is_mapped_and_not_what_is_resident(void **state)
{
    /* The limits are too high to get in this process's way, even under a sanitizer. */
    const rlim_t limit = (rlim_t)1 << 60;
    static const struct {
        int resource;
        const char *key, *name;
    } cases[] = {{RLIMIT_AS, "VmSize", "ulimit -v"}, {RLIMIT_DATA, "VmData", "ulimit -d"}};
    for (size_t i = 0; i < BD_COUNT(cases); i++) {
        char status[100];
        snprintf(status, sizeof status, "VmRSS:\t1 kB\n%s:\t%zu kB\n", cases[i].key,
                 (size_t)(limit >> 10) - 8);
        put(*state, "/proc/self/status", status);
        struct rlimit before, now;
        assert_int_equal(getrlimit(cases[i].resource, &before), 0);
        assert_int_equal(setrlimit(cases[i].resource, &(struct rlimit){limit, before.rlim_max}), 0);
        assert_int_equal(getrlimit(cases[i].resource, &now), 0);
        if (now.rlim_cur != limit)
            skip(); /* qemu-user accepts these limits without setting them */

        bd_memory_info memory = bd_memory_measure_under(*state);

        assert_int_equal(setrlimit(cases[i].resource, &before), 0);
        assert_int_equal(memory.unused, 8 << 10);
        assert_int_equal(memory.room, 8 << 10);
        assert_non_null(strstr(memory.room_limit_name, cases[i].name));
    }
}

static void the_commit_limit_counts_only_if_the_kernel_keeps_to_it(void **state)
{
    put(*state, "/proc/self/status", "VmData:\t10 kB\n");
    put(*state, "/proc/meminfo", "CommitLimit:   100 kB\nCommitted_AS:   70 kB\n");
    put(*state, "/proc/sys/vm/overcommit_memory", "0\n");
    assert_true(bd_memory_measure_under(*state).room > 100 << 10);

    put(*state, "/proc/sys/vm/overcommit_memory", "2\n");
    assert_memory(*state, 100 << 10, 90 << 10, 30 << 10, "commit limit");
}

#define root_test(name) cmocka_unit_test_setup_teardown(name, make_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        root_test(the_cpu_quota_is_the_tightest_of_a_cgroup_and_its_parents),
        root_test(without_a_limit_the_room_is_what_the_machine_has_available),
        root_test(the_tightest_group_above_the_process_sets_the_limit),
        root_test(neighbours_and_tmpfs_take_room_but_page_cache_does_not),
        root_test(a_version_1_container_sees_its_limit_at_the_root),
        root_test(a_resource_limit_counts_what_is_mapped_and_not_what_is_resident),
        root_test(the_commit_limit_counts_only_if_the_kernel_keeps_to_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
