/* tensorctl. */
#include "client/cli/line.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <unistd.h>

/* docs/cli.md and the manual page list these. */
static int exit_status(td_code code) {
    static const uint8_t statuses[CLI_USAGE + 1] = {[CLI_USAGE] = 2,
                                                    [TD_NOT_FOUND] = 3,
                                                    [TD_UNAVAILABLE] = 4,
                                                    [TD_DEADLINE_EXCEEDED] = 5,
                                                    [TD_RESOURCE_EXHAUSTED] = 6,
                                                    [TD_PERMISSION_DENIED] = 7,
                                                    [TD_ABORTED] = 8,
                                                    [TD_OUT_OF_RANGE] = 9};
    return code == TD_OK ? 0 : (size_t)code < sizeof statuses && statuses[code] ? statuses[code] : 1;
}

/* Otherwise the socket would take a closed standard descriptor's number, and be printed to. Each stand-in is open the
 * wrong way, so using it still fails. */
static void fill_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
}

int main(int argc, char **argv) {
    fill_standard_descriptors();
    signal(SIGXFSZ, SIG_IGN);
    /* Names are UTF-8 whatever the user's locale, for patterns, columns and the line editor alike. */
    setlocale(LC_CTYPE, "C.UTF-8");
    if (argc == 3 && strcmp(argv[1], "__complete") == 0) {
        complete_for_other_shell(argv[2]);
        return 0;
    }
    invocation in = {0};
    td_status st;
    const td_code code = invocation_run(&in, argv + (argc > 0), &st);
    if (code != TD_OK)
        invocation_report(&in, &st);
    return exit_status(code);
}
