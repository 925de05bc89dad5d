/* Writes one process's lane: a header with totals, then fixed-size events. lanes.py reads it.
 *
 * The file is mapped, so whatever was recorded outlives a crash or SIGKILL. Room is reserved before
 * it is touched, so a full disk ends the detail and not the program. Totals are always kept.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "signals.h"

#define EXPORT __attribute__((visibility("default")))

enum { TICKS_PER_SECOND = 10000000, POLL_GAP = 500, MAX_CALLS = 95, MAX_PEERS = 4096 };
enum { UNIT = 4096, LARGEST_GROWTH = 64 * UNIT };
enum kind { TRANSFER, WAITING, COLLECTIVE };
enum role { PLAIN, SENT, RECEIVED, JOINED, POLLED, SPAWNED, PROBED, STARTED, COMPLETED };

struct event {
    int64_t gap, duration, bytes;
    int32_t peer, tag;
    uint32_t context;
    uint16_t age;       /* how many events ago its request was made */
    uint8_t role, call; /* call 0 continues the event before it */
};

struct header {
    char magic[8];
    int64_t began, ended, cut_at, inside_since, events;
    int32_t id, size, pid, inside, calls, peers;
    char node[64], program[32], launch[128];
    struct call_total {
        char name[32];
        int64_t kind, count, ticks;
    } call[MAX_CALLS];
    /* These take the room of a 96th call, so that release 1.0's layout still holds. */
    int64_t signalled_at, signal, polling, threads, unused[3];
    struct peer_total {
        int64_t id, count, bytes;
    } peer[];
};

/* One wrapped function. */
struct site {
    const char *name;
    enum kind kind;
    void *real;
    int index, narrowed;
};

static struct header *lane;
static struct event *events;
static int64_t reserved, budget, last_end;
static int lane_file;
static char locked, room_path[4096];
static __thread int depth; /* libraries call their own functions */

/* AddressSanitizer refuses to start behind a preloaded library. This holds even where a command
 * sets ASAN_OPTIONS for itself. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (int64_t)time.tv_sec * TICKS_PER_SECOND + time.tv_nsec / 100;
}

static void lock(void) {
    while (__atomic_test_and_set(&locked, __ATOMIC_ACQUIRE)) sched_yield();
}

static void unlock(void) { __atomic_clear(&locked, __ATOMIC_RELEASE); }

static uint32_t mix(uint32_t hash, uint32_t value) {
    hash = (hash ^ value) * 0x9e3779b1u;
    return hash ^ hash >> 15;
}

struct search {
    int skip;
    const char *path;
};

static int nth_library(struct dl_phdr_info *library, size_t size, void *data) {
    struct search *search = data;
    (void)size;
    search->path = library->dlpi_name;
    return search->skip-- == 0;
}

/* The library's own symbol, even where an interpreter has loaded the library privately.
 * dlopen inside the loader's walk could deadlock, so each library has a walk of its own. */
static void *find(const char *name) {
    void *symbol = dlsym(RTLD_NEXT, name);
    for (int index = 1; !symbol; index++) {
        struct search search = {index, NULL};
        Dl_info here, there;
        if (!dl_iterate_phdr(nth_library, &search)) break;
        void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        symbol = dlsym(library, name);
        if (symbol && dladdr(symbol, &there) && dladdr(&lane, &here) &&
            here.dli_fbase == there.dli_fbase)
            symbol = NULL;
        if (!symbol) dlclose(library);
    }
    return symbol;
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

/* The job's processes share one cap: each appends a byte to one file for each unit that it takes.
 */
static int take_room(int64_t bytes) {
    static const char marks[LARGEST_GROWTH / UNIT];
    int file = open(room_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0) return 0;
    int granted = write(file, marks, bytes / UNIT) > 0 && lseek(file, 0, SEEK_CUR) * UNIT <= budget;
    close(file);
    return granted;
}

/* Passing `ulimit -f` would kill the program, so that is checked first. */
static int reserve(int64_t start, int64_t bytes) {
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && (rlim_t)(start + bytes) > limit.rlim_cur) return 0;
    return !posix_fallocate(lane_file, start, bytes);
}

static int grow(void) {
    int64_t start = (char *)events - (char *)lane + reserved;
    int64_t more = (reserved / 4 / UNIT + 1) * UNIT;
    int saved = errno;
    if (more > LARGEST_GROWTH) more = LARGEST_GROWTH;
    int grown = reserved + more <= budget && take_room(more) && reserve(start, more);
    if (grown) reserved += more;
    madvise(lane, start, MADV_DONTNEED); /* what is written need not count as the job's memory */
    errno = saved;
    return grown;
}

static void forget_lane(void) { lane = NULL; }

/* The first signal is the cause. A later one may come from its handler, or from the launcher. */
static void note_signal(int number) {
    if (lane && !lane->signal) lane->signalled_at = now(), lane->signal = number;
}

/* `size` is how many processes share the launch, or 0 where that is not known. */
static void open_lane(const char *model, int id, int size, const char *launch, int64_t began) {
    const char *folder = setting("RVCE_TRACE"), *node = setting("SLURMD_NODENAME");
    char path[4096];
    int peers = size > 0 && size < MAX_PEERS ? size : size ? MAX_PEERS : 256;
    size_t head = sizeof *lane + peers * sizeof *lane->peer;
    if (!*folder) return;
    budget = atoll(setting("RVCE_TRACE_BYTES"));
    snprintf(room_path, sizeof room_path, "%s/room", folder);
    snprintf(path, sizeof path, "%s/%s.XXXXXX", folder, model);
    if ((lane_file = mkostemp(path, O_CLOEXEC)) < 0 || !reserve(0, head)) return;
    struct header *mapped =
        mmap(NULL, head + budget, PROT_READ | PROT_WRITE, MAP_SHARED, lane_file, 0);
    if (mapped == MAP_FAILED) return;
    mapped->id = id, mapped->size = size, mapped->pid = getpid(), mapped->peers = peers;
    mapped->began = last_end = began;
    snprintf(mapped->node, sizeof mapped->node, "%s", node);
    if (!*node) gethostname(mapped->node, sizeof mapped->node - 1);
    snprintf(mapped->program, sizeof mapped->program, "%s", program_invocation_short_name);
    snprintf(mapped->launch, sizeof mapped->launch, "%s %s", setting("RVCE_STEP_ID"), launch);
    memcpy(mapped->magic, "rvce-ln1", 8);
    events = (struct event *)((char *)mapped + head);
    pthread_atfork(NULL, NULL, forget_lane);
    lane = mapped;
    watch_signals();
}

__attribute__((destructor)) static void close_lane(void) {
    if (lane) lane->ended = now();
}

static void append(struct event event) {
    if (lane->cut_at) return;
    if ((lane->events + 1) * (int64_t)sizeof event > reserved && !grow()) {
        lane->cut_at = last_end;
        return;
    }
    events[lane->events] = event;
    __atomic_store_n(&lane->events, lane->events + 1, __ATOMIC_RELEASE);
}

static void count_message(int peer, int64_t bytes) {
    for (int tried = 0; tried < lane->peers; tried++) {
        struct peer_total *total = &lane->peer[((unsigned)peer + tried) % lane->peers];
        if (total->count && total->id != peer) continue;
        total->id = peer, total->bytes += bytes, total->count++;
        return;
    }
}

static int recording(void) { return lane && !depth; }

/* A call is `enter`, the real function, `leave`, any number of `note`s, and `finish`. */
static int64_t enter(struct site *site) {
    static __thread char counted;
    if (!counted) counted = 1, __atomic_add_fetch(&lane->threads, 1, __ATOMIC_RELAXED);
    if (!site->index) {
        lock();
        if (!site->index && lane->calls < MAX_CALLS) {
            snprintf(lane->call[lane->calls].name, sizeof lane->call->name, "%s", site->name);
            char *suffix = strrchr(lane->call[lane->calls].name, '_');
            if (!strcmp(suffix, "_c")) *suffix = 0; /* a wide twin goes by the usual name */
            lane->call[lane->calls].kind = site->kind;
            site->index = ++lane->calls;
        }
        unlock();
    }
    int64_t began = now();
    depth++;
    lane->inside_since = began, lane->inside = site->index;
    return began;
}

static struct event current; /* the call that holds the lock; `call` is 0 once it is written */

/* Times never run backwards in a lane, even if threads overlap or the clock is set back. */
static void leave(struct site *site, int64_t began) {
    int64_t ended = now();
    lock();
    if (began < last_end) began = last_end;
    if (ended < began) ended = began;
    current =
        (struct event){.gap = began - last_end, .duration = ended - began, .call = site->index};
    last_end = ended;
    if (site->index)
        lane->call[site->index - 1].count++, lane->call[site->index - 1].ticks += ended - began;
    lane->inside = lane->polling = lane->signal = 0; /* it has outlived any signal */
}

/* `posted` is the event at which the request was made, or -1 for this one. */
static void note(enum role role, int peer, int tag, uint32_t context, int64_t bytes,
                 int64_t posted) {
    int64_t age = posted < 0 ? 0 : lane->events - posted;
    current.role = role, current.peer = peer, current.tag = tag, current.context = context;
    current.bytes = bytes, current.age = age < UINT16_MAX ? age : UINT16_MAX;
    if (role == SENT) count_message(peer, bytes);
    append(current);
    current = (struct event){0};
}

/* A poll that found nothing. A tight loop of them becomes one event. */
static void note_poll(void) {
    struct event *last = lane->events && !lane->cut_at ? &events[lane->events - 1] : NULL;
    lane->polling = 1;
    if (!last || last->role != POLLED || last->call != current.call || current.gap > POLL_GAP)
        return note(POLLED, 0, 0, 0, 0, -1);
    last->duration += current.gap + current.duration;
    lane->call[current.call - 1].ticks += current.gap;
    current.call = 0;
}

static void finish(void) {
    if (current.call) append(current);
    unlock();
    depth--;
}
