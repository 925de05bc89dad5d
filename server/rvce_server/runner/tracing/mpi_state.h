/* What the MPI tracer knows of a library: its ABI, its communicators and its pending requests.
 *
 * No vendor's mpi.h is used. Handles pass through at pointer width and the ABI is recognised at
 * MPI_Init, so one tracer is safe in every process, whichever MPI that process has, if any.
 */
#include "lane.h"

typedef uintptr_t handle;
typedef struct {
    int64_t room[4];
} any_status;

static struct {
    size_t handle_size, status_size, source_at; /* the tag follows the source */
    handle world, no_communicator, byte;
    int no_process;
    void *ignore, *in_place;
} abi;

static struct {
    int (*Comm_rank)(handle, int *), (*Comm_size)(handle, int *), (*Comm_test_inter)(handle, int *);
    int (*Comm_group)(handle, void *), (*Comm_remote_group)(handle, void *);
    int (*Group_size)(handle, int *), (*Group_free)(void *);
    int (*Group_translate_ranks)(handle, int, const int *, handle, int *);
    int (*Type_size_x)(handle, int64_t *), (*Get_elements_x)(const void *, handle, int64_t *);
    int (*Test_cancelled)(const void *, int *);
} mpi;

#define LOAD(name) (*(void **)&mpi.name = find("PMPI_" #name))

/* A program may hold its own copy of one of Open MPI's objects, and that copy is the handle. */
static handle object(const char *name) {
    void *global = dlsym(RTLD_DEFAULT, name);
    return (handle)(global ? global : find(name));
}

static int recognise_library(void) {
    if ((abi.world = object("ompi_mpi_comm_world"))) {
        abi.handle_size = sizeof(void *), abi.status_size = 16 + sizeof(size_t), abi.source_at = 0;
        abi.byte = object("ompi_mpi_byte"), abi.no_communicator = object("ompi_mpi_comm_null");
        abi.no_process = -2, abi.ignore = NULL, abi.in_place = (void *)1;
    } else if (find("MPIR_Dup_fn")) { /* MPICH, and the libraries that share its ABI */
        abi.handle_size = 4, abi.status_size = 20, abi.source_at = 8;
        abi.world = 0x44000000, abi.byte = 0x4c00010d, abi.no_communicator = 0x04000000;
        abi.no_process = -1, abi.ignore = (void *)1, abi.in_place = (void *)-1;
    }
    return abi.world && LOAD(Comm_rank) && LOAD(Comm_size) && LOAD(Comm_test_inter) &&
           LOAD(Comm_group) && LOAD(Comm_remote_group) && LOAD(Group_size) && LOAD(Group_free) &&
           LOAD(Group_translate_ranks) && LOAD(Type_size_x) && LOAD(Get_elements_x) &&
           LOAD(Test_cancelled);
}

static handle handle_at(const void *handles, int index) {
    return abi.handle_size == 4 ? ((const uint32_t *)handles)[index]
                                : ((const handle *)handles)[index];
}

/* The world rank of each member. Groups are never freed, and equal ones are shared. */
struct group {
    struct group *next;
    uint32_t hash, communicators;
    int size, world_rank[];
};

enum sort { COMMUNICATOR = 1, REQUEST, MESSAGE };

struct entry {
    struct entry *next;
    handle key;
    enum sort sort;
    struct group *peers;
    uint32_t context; /* names the communicator alike on each of its ranks */
    enum role role;
    int persistent, synchronous, peer, tag;
    int64_t bytes, posted; /* `posted` is -1 unless its completion is to be noted */
};

static struct entry *table[4096], *spare;

static struct entry **slot_of(enum sort sort, handle key) {
    if (abi.handle_size == 4) key = (uint32_t)key;
    struct entry **slot = &table[mix(sort, key) % (sizeof table / sizeof *table)];
    while (*slot && ((*slot)->key != key || (*slot)->sort != sort)) slot = &(*slot)->next;
    return slot;
}

static void drop(enum sort sort, handle key) {
    struct entry **slot = slot_of(sort, key), *entry = *slot;
    if (entry) *slot = entry->next, entry->next = spare, spare = entry;
}

static void *allocate(size_t size) {
    void *memory = calloc(1, size + 1);
    if (!memory) perror("rvce's tracer"), abort();
    return memory;
}

static struct entry *put(enum sort sort, handle key, struct entry value) {
    drop(sort, key);
    struct entry *entry = spare ? spare : allocate(sizeof *entry);
    spare = entry->next;
    value.next = NULL, value.sort = sort, value.key = abi.handle_size == 4 ? (uint32_t)key : key;
    *entry = value;
    return *slot_of(sort, key) = entry;
}

static struct group *members(int (*group_of)(handle, void *), handle comm) {
    static struct group *known;
    handle own = 0, world = 0;
    int size = 0;
    group_of(comm, &own), mpi.Comm_group(abi.world, &world);
    mpi.Group_size(handle_at(&own, 0), &size);
    struct group *group = allocate(sizeof *group + size * sizeof(int));
    int *ranks = allocate(size * sizeof(int));
    for (int rank = 0; rank < size; rank++) ranks[rank] = rank;
    mpi.Group_translate_ranks(handle_at(&own, 0), size, ranks, handle_at(&world, 0),
                              group->world_rank);
    mpi.Group_free(&own), mpi.Group_free(&world), free(ranks);
    group->hash = group->size = size;
    for (int rank = 0; rank < size; rank++) group->hash = mix(group->hash, group->world_rank[rank]);
    for (struct group *other = known; other; other = other->next)
        if (other->hash == group->hash && other->size == size) return free(group), other;
    group->next = known;
    return known = group;
}

/* Members make their communicators in the same order, so counting them tells twins apart with no
 * message of our own. One whose making was not seen has the count 0. */
static struct entry *learn(handle comm, int just_made) {
    int inter = 0;
    mpi.Comm_test_inter(comm, &inter);
    struct group *own = members(mpi.Comm_group, comm);
    struct group *peers = inter ? members(mpi.Comm_remote_group, comm) : own;
    uint32_t context = mix(own->hash + peers->hash, just_made && !inter ? ++own->communicators : 0);
    return put(COMMUNICATOR, comm, (struct entry){.peers = peers, .context = context});
}

static struct entry *communicator(handle comm) {
    struct entry *known = *slot_of(COMMUNICATOR, comm);
    return known ? known : learn(comm, 0);
}

static int world_rank(const struct entry *on, int rank) {
    return rank >= 0 && rank < on->peers->size ? on->peers->world_rank[rank] : -1;
}

static int64_t bytes_of(int64_t count, handle type) {
    int64_t size = 0;
    if (count > 0) mpi.Type_size_x(type, &size);
    return count * size;
}

static void note_send(const struct entry *on, int rank, int tag, int64_t bytes) {
    if (world_rank(on, rank) >= 0) note(SENT, world_rank(on, rank), tag, on->context, bytes, -1);
}

/* The status has the true source, tag and size, whatever wildcards were asked for. */
static const int *source_in(const void *status) {
    return (const int *)((const char *)status + abi.source_at);
}

static void note_probe(const struct entry *on, const void *status) {
    const int *source = source_in(status);
    if (world_rank(on, *source) >= 0)
        note(PROBED, world_rank(on, *source), source[1], on->context, 0, -1);
}

static void note_receive(const struct entry *on, const void *status, int64_t posted) {
    const int *source = source_in(status);
    int cancelled = 0;
    int64_t bytes = 0;
    mpi.Test_cancelled(status, &cancelled);
    if (cancelled || world_rank(on, *source) < 0) return;
    mpi.Get_elements_x(status, abi.byte, &bytes);
    note(RECEIVED, world_rank(on, *source), source[1], on->context, bytes < 0 ? 0 : bytes, posted);
}

/* Receives match in the order of posting, so each needs an event of its own to point back to. */
static void post_receive(struct entry *request) {
    request->posted = lane->events;
    note(PLAIN, 0, 0, 0, 0, -1);
}

static struct entry *track(const void *request, const struct entry *on, enum role role) {
    struct entry pending = {.peers = on->peers, .context = on->context, .role = role, .posted = -1};
    return put(REQUEST, handle_at(request, 0), pending);
}

/* A small message leaves without its receiver's help, so its completion is not worth an event. */
static int may_block(const struct entry *on, int rank, int64_t bytes, int synchronous) {
    return (synchronous || bytes >= 1024) && world_rank(on, rank) >= 0;
}

static void start_send(const void *request, const struct entry *on, int rank, int tag,
                       int64_t bytes, int synchronous) {
    if (may_block(on, rank, bytes, synchronous)) track(request, on, SENT)->posted = lane->events;
    note_send(on, rank, tag, bytes);
}

static void start_collective(const void *request, const struct entry *on, int64_t bytes) {
    track(request, on, STARTED)->posted = lane->events;
    note(STARTED, 0, 0, on->context, bytes, -1);
}

static void start_request(handle key) {
    struct entry *request = *slot_of(REQUEST, key);
    if (request && request->role == SENT) {
        if (may_block(request, request->peer, request->bytes, request->synchronous))
            request->posted = lane->events;
        note_send(request, request->peer, request->tag, request->bytes);
    }
    if (request && request->role == RECEIVED) post_receive(request);
}

static void complete_request(handle key, const void *status) {
    struct entry *request = *slot_of(REQUEST, key);
    if (!request) return;
    if (request->posted >= 0 && request->role == RECEIVED)
        note_receive(request, status, request->posted);
    else if (request->posted >= 0) note(COMPLETED, 0, 0, 0, 0, request->posted);
    request->posted = -1;
    if (!request->persistent) drop(REQUEST, key);
}

static void note_collective(handle comm, int64_t bytes) {
    note(JOINED, 0, 0, communicator(comm)->context, bytes, -1);
}

static void *resolve(struct site *site) {
    char name[48];
    int length = snprintf(name, sizeof name, "P%s", site->name);
    void *real = find(name);
    if (!real) real = find(site->name); /* a serial stand-in for MPI has no profiling names */
    if (!real && !strcmp(name + length - 2, "_c"))
        site->narrowed = 1, name[length - 2] = 0, real = find(name);
    if (!real) fprintf(stderr, "rvce's tracer: no library has %s\n", site->name), abort();
    return site->real = real;
}

/* The program's own profiling wrapper of this call, if a library has one, or else `own`. */
static void *profiler(struct site *site, void *own) {
    char name[48];
    Dl_info wrapper, library;
    snprintf(name, sizeof name, "P%s", site->name);
    void *next = find(site->name), *real = find(name);
    int apart = next && real && dladdr(next, &wrapper) && dladdr(real, &library) &&
                wrapper.dli_fbase != library.dli_fbase;
    return site->real = apart ? next : own;
}

/* MPI_X records nothing. It leads to PMPI_X, by way of any profiler that it would have hidden. */
#define FORWARD(name, parameters, arguments) \
    EXPORT int MPI_##name parameters { \
        static struct site site = {"MPI_" #name, TRANSFER, NULL, 0, 0}; \
        void *next = site.real ? site.real : profiler(&site, PMPI_##name); \
        return ((int(*) parameters)next)arguments; \
    }

/* PMPI_X records, since Fortran's bindings and profilers call that. `before` may swap arguments,
 * `after` runs on success with the lane locked, and `always` runs last. */
#define WRAP_FULLY(name, kind, parameters, arguments, before, after, always) \
    EXPORT int PMPI_##name parameters { \
        static struct site site = {"MPI_" #name, kind, NULL, 0, 0}; \
        int(*real) parameters = (int(*) parameters)(site.real ? site.real : resolve(&site)); \
        if (!recording()) return real arguments; \
        before; \
        int64_t began = enter(&site); \
        int failure = real arguments; \
        leave(&site, began); \
        if (!failure) { after; } \
        finish(); \
        always; \
        return failure; \
    } \
    FORWARD(name, parameters, arguments)

#define WRAP(name, kind, parameters, arguments, after) \
    WRAP_FULLY(name, kind, parameters, arguments, , after, )

#define KEEP_STATUS any_status own; if (status == abi.ignore) status = &own
