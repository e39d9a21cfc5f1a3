#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <uv.h>

#include "base/util.h"
#include "server/service/memory.h"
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

static void the_tightest_group_above_the_process_sets_the_limit(void **state)
{
    put(*state, "/proc/self/cgroup", "0::/slice/unit\n");
    put(*state, "/sys/fs/cgroup/slice/unit/memory.max", "max\n");
    assert_int_equal(bd_memory_limit(*state), uv_get_total_memory());

    put(*state, "/sys/fs/cgroup/slice/memory.max", "5000\n");
    put(*state, "/sys/fs/cgroup/memory.max", "7000\n");
    assert_int_equal(bd_memory_limit(*state), 5000);
}

static void a_version_1_container_sees_its_limit_at_the_root(void **state)
{
    put(*state, "/proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n");
    put(*state, "/sys/fs/cgroup/memory/memory.limit_in_bytes", "6000\n");

    assert_int_equal(bd_memory_limit(*state), 6000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_tightest_group_above_the_process_sets_the_limit, make_root,
                                        remove_root),
        cmocka_unit_test_setup_teardown(a_version_1_container_sees_its_limit_at_the_root, make_root,
                                        remove_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
