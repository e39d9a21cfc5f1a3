#include "base/program.h"

#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/util.h"

/* True under `ld.so PROGRAM`: there is no interpreter, and /proc/self/exe is the loader. */
static bool is_run_by_loader(void)
{
    return getauxval(AT_BASE) == 0;
}

static const char *path_as_started(void)
{
    return (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
}

bool bd_program_path(char path[PATH_MAX])
{
    if (is_run_by_loader())
        return realpath(path_as_started(), path);
    ssize_t size = readlink("/proc/self/exe", path, PATH_MAX - 1);
    path[BD_MAX(size, 0)] = '\0';
    return size > 0;
}

/* The loader takes itself and its options out of argv, but the kernel's copy of the command keeps them. */
static void restart_loader(char **environment)
{
    FILE *command = fopen("/proc/self/cmdline", "re");
    if (!command)
        return;
    char **words = NULL, loader[PATH_MAX];
    size_t count = 0;
    for (char **longer; (longer = reallocarray(words, count + 1, sizeof *words)); count++) {
        words = longer;
        words[count] = NULL;
        if (getdelim(&words[count], &(size_t){0}, '\0', command) >= 0)
            continue;
        free(BD_TAKE(words[count]));
        if (feof(command) && realpath("/proc/self/exe", loader))
            execve(loader, words, environment);
        break;
    }
    while (count)
        free(words[--count]);
    free(words);
    (void)fclose(command);
}

void bd_program_restart_with(char **argv, char **environment, const char *assignment)
{
    size_t count = 0, kept = 0, name_size = strcspn(assignment, "=") + 1;
    while (environment[count])
        count++;
    BD_AUTO_FREE char **fresh = calloc(count + 2, sizeof *fresh);
    if (!fresh)
        return;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(environment[i], assignment) == 0)
            return;
        if (strncmp(environment[i], assignment, name_size) != 0)
            fresh[kept++] = environment[i];
    }
    fresh[kept] = (char *)assignment;
    if (is_run_by_loader())
        restart_loader(fresh);
    else
        execve(path_as_started(), argv, fresh); /* not /proc/self/exe, which would rename the process */
}
