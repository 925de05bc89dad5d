/* Notes the fault that ends a process, and then lets it do what it would have done.
 *
 * The handler puts back the action that it displaced and sends the signal again, unchanged. So the
 * exit status, the core and a library's own backtrace are as they would be without it.
 * SIGTERM is left alone, since programs and launchers act on whether it has a handler.
 */
#include <signal.h>
#include <sys/syscall.h>

static void note_signal(int number);

static struct sigaction displaced[NSIG];

static void on_signal(int number, siginfo_t *info, void *context) {
    struct sigaction installed, *old = &displaced[number];
    int saved = errno;
    sigaction(number, NULL, &installed);
    if (installed.sa_sigaction == on_signal) {
        note_signal(number);
        sigaction(number, old, NULL);
        /* A program that saved and restored this handler with signal() has lost it its `info`. */
        if (!(installed.sa_flags & SA_SIGINFO) ||
            syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), number, info))
            raise(number);
    } else if (old->sa_handler != SIG_DFL) { /* a later handler is calling the one before it */
        if (old->sa_flags & SA_SIGINFO) old->sa_sigaction(number, info, context);
        else old->sa_handler(number);
    } else { /* a fault that nobody mends would only come again */
        note_signal(number);
        sigaction(number, old, NULL);
        raise(number);
    }
    errno = saved;
}

/* It goes in front of any handler, such as one that prints a backtrace. */
static void watch(int number) {
    struct sigaction *old = &displaced[number];
    struct sigaction own = {.sa_sigaction = on_signal,
                            .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    if (sigaction(number, NULL, old) || old->sa_handler == SIG_IGN) return;
    sigaction(number, &own, NULL);
}

static void watch_signals(void) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    static char room[1 << 20]; /* for the handler to run in when the stack has overflowed */
    stack_t stack;
    if (!sigaltstack(NULL, &stack) && stack.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) watch(faults[i]);
}
