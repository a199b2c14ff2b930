/* `plait doctor`: the library's own account of this machine. */
#include "commands.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool run_doctor(const struct options *options)
{
    /* UCX and plugins log to standard output, which must hold the report alone. */
    int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    if (output < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return fail("cannot write to standard output: %s", strerror(errno));
    struct settings settings = options_settings(options);
    char *report = NULL;
    size_t faults = 0;
    bool ok = succeeded(
        plait_diagnose((const char *const *)settings.pairs, options->json, &report, &faults), NULL);
    settings_free(&settings);
    ok = ok && (dprintf(output, "%s", report) >= 0 ||
                fail("cannot write to standard output: %s", strerror(errno)));
    plait_free(report);
    close(output);
    return ok && (!faults || fail("an agent with these settings cannot work here"));
}
