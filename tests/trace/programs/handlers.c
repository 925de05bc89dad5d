/* Recovers from a fault, as a language's runtime may, and handles TERM if nothing else does. */
#include <mpi.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>

static sigjmp_buf safe;

static void recover(int number, siginfo_t *info, void *context) {
    siglongjmp(safe, info->si_addr == (void *)8 ? 1 : 2);
}

static void on_term(int number) {}

int main(int argc, char **argv) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = recover, .sa_flags = SA_SIGINFO}, NULL);
    MPI_Init(&argc, &argv);
    switch (sigsetjmp(safe, 1)) {
    case 0: *(volatile int *)8 = 0;
    case 1: puts("recovered");
    }
    struct sigaction earlier;
    sigaction(SIGTERM, NULL, &earlier);
    if (earlier.sa_handler == SIG_DFL) signal(SIGTERM, on_term);
    raise(SIGTERM);
    puts("term");
    return MPI_Finalize();
}
