/* The MPI tracer: preloaded into every process of a step, and idle until one calls MPI_Init.
 * It sends no message of its own, so a rank without it cannot make the others hang.
 */
#include "mpi_state.h"

#define SPREAD(...) __VA_ARGS__

static int started(struct site *site, int failure, int64_t began) {
    int rank, size;
    if (failure || !recognise_library()) return failure;
    mpi.Comm_rank(abi.world, &rank), mpi.Comm_size(abi.world, &size);
    open_lane("mpi", rank, size, setting("PMIX_NAMESPACE"), began);
    if (lane) enter(site), leave(site, began), finish();
    return failure;
}

#define INIT(name, parameters, arguments) \
    EXPORT int PMPI_##name parameters { \
        static struct site site = {"MPI_" #name, TRANSFER, NULL, 0, 0}; \
        int64_t began = now(); \
        depth++; \
        int failure = ((int(*) parameters)resolve(&site))arguments; \
        return --depth ? failure : started(&site, failure, began); \
    } \
    FORWARD(name, parameters, arguments)

INIT(Init, (int *argc, char ***argv), (argc, argv))
INIT(Init_thread, (int *argc, char ***argv, int wanted, int *given), (argc, argv, wanted, given))
WRAP(Finalize, COLLECTIVE, (void), (), note(JOINED, 0, 0, 0, 0, -1))
WRAP(Abort, TRANSFER, (handle comm, int code), (comm, code), )

/* A program may see these and use them though its library has only the narrow twin. A count that
 * does not fit that becomes -1, which the library refuses. */
#define COUNT int64_t
#define FIT(count) (site.narrowed && count > INT32_MAX ? -1 : count)
#define COUNTED(name, kind, parameters, arguments, before, after) \
    WRAP_FULLY(name##_c, kind, parameters, arguments, before, after, )
#include "mpi_counted.h"
#undef COUNT
#undef FIT
#undef COUNTED
#define COUNT int
#define FIT(count) count
#define COUNTED(name, kind, parameters, arguments, before, after) \
    WRAP_FULLY(name, kind, parameters, arguments, before, after, )
#include "mpi_counted.h"

/* Collectives whose blocks differ in size. */

static int64_t sum_of(const int *counts, handle type, handle comm) {
    int64_t sum = 0;
    for (int rank = communicator(comm)->peers->size; rank--;) sum += counts[rank];
    return bytes_of(sum, type);
}

static int64_t own_block(const int *counts, handle type, handle comm) {
    int rank = 0;
    mpi.Comm_rank(comm, &rank);
    return bytes_of(counts[rank], type);
}

WRAP(Barrier, COLLECTIVE, (handle comm), (comm), note_collective(comm, 0))
WRAP(Ibarrier, TRANSFER, (handle comm, void *request), (comm, request),
     start_collective(request, communicator(comm), 0))
BOTH(Gatherv, Igatherv,
     (void *out, int count, handle type, void *in, int *counts, int *at, handle in_type, int root,
      handle comm),
     (out, count, type, in, counts, at, in_type, root, comm),
     root < 0              ? 0
     : out == abi.in_place ? own_block(counts, in_type, comm)
                           : bytes_of(count, type))
BOTH(Scatterv, Iscatterv,
     (void *out, int *counts, int *at, handle type, void *in, int room, handle in_type, int root,
      handle comm),
     (out, counts, at, type, in, room, in_type, root, comm),
     root < 0             ? 0
     : in == abi.in_place ? own_block(counts, type, comm)
                          : bytes_of(room, in_type))
BOTH(Allgatherv, Iallgatherv,
     (void *out, int count, handle type, void *in, int *counts, int *at, handle in_type,
      handle comm),
     (out, count, type, in, counts, at, in_type, comm),
     out == abi.in_place ? own_block(counts, in_type, comm) : bytes_of(count, type))
BOTH(Alltoallv, Ialltoallv,
     (void *out, int *counts, int *at, handle type, void *in, int *rooms, int *in_at,
      handle in_type, handle comm),
     (out, counts, at, type, in, rooms, in_at, in_type, comm), sum_of(rooms, in_type, comm))
BOTH(Alltoallw, Ialltoallw,
     (void *out, int *counts, int *at, void *types, void *in, int *rooms, int *in_at,
      void *in_types, handle comm),
     (out, counts, at, types, in, rooms, in_at, in_types, comm), 0)
BOTH(Reduce_scatter, Ireduce_scatter,
     (void *out, void *in, int *counts, handle type, handle op, handle comm),
     (out, in, counts, type, op, comm), own_block(counts, type, comm))

/* Probing. */

static void probed(handle comm, const void *message, const void *status) {
    if (world_rank(communicator(comm), *source_in(status)) >= 0)
        post_receive(put(MESSAGE, handle_at(message, 0), *communicator(comm)));
}

COUNTED(Probe, WAITING, (int from, int tag, handle comm, void *status), (from, tag, comm, status),
        KEEP_STATUS, note_probe(communicator(comm), status))
COUNTED(Iprobe, WAITING, (int from, int tag, handle comm, int *found, void *status),
        (from, tag, comm, found, status), KEEP_STATUS,
        if (*found) note_probe(communicator(comm), status); else note_poll())
COUNTED(Mprobe, WAITING, (int from, int tag, handle comm, void *message, void *status),
        (from, tag, comm, message, status), KEEP_STATUS, probed(comm, message, status))
COUNTED(Improbe, WAITING, (int from, int tag, handle comm, int *found, void *message, void *status),
        (from, tag, comm, found, message, status), KEEP_STATUS,
        if (*found) probed(comm, message, status); else note_poll())

/* Completing. The library overwrites finished requests, so their handles are copied first. */

struct batch {
    char *requests, *statuses;
    any_status small[64];
};

static void *prepare(struct batch *batch, int count, const void *requests, void *statuses) {
    size_t each = count > 0 ? count : 0, size = (each + 1) * (sizeof(handle) + sizeof(any_status));
    batch->requests = size <= sizeof batch->small ? (char *)batch->small : allocate(size);
    if (requests) memcpy(batch->requests, requests, each * abi.handle_size);
    return batch->statuses =
               statuses == abi.ignore ? batch->requests + each * sizeof(handle) : statuses;
}

/* `which` lists the requests that finished, or is null if all did. */
static void complete(const struct batch *batch, int finished, const int *which) {
    for (int i = 0; i < finished; i++)
        if (!which || which[i] >= 0)
            complete_request(handle_at(batch->requests, which ? which[i] : i),
                             batch->statuses + i * abi.status_size);
}

#define COMPLETING(name, parameters, arguments, count, done, finished, which) \
    WRAP_FULLY(name, WAITING, parameters, arguments, \
               struct batch batch; statuses = prepare(&batch, count, requests, statuses), \
               if (done) complete(&batch, finished, which); else note_poll(), \
               if (batch.requests != (char *)batch.small) free(batch.requests))

COMPLETING(Wait, (void *requests, void *statuses), (requests, statuses), 1, 1, 1, NULL)
COMPLETING(Test, (void *requests, int *done, void *statuses), (requests, done, statuses), 1, *done,
           1, NULL)
COMPLETING(Waitall, (int count, void *requests, void *statuses), (count, requests, statuses), count,
           1, count, NULL)
COMPLETING(Testall, (int count, void *requests, int *done, void *statuses),
           (count, requests, done, statuses), count, *done, count, NULL)
COMPLETING(Waitany, (int count, void *requests, int *index, void *statuses),
           (count, requests, index, statuses), count, 1, 1, index)
COMPLETING(Testany, (int count, void *requests, int *index, int *done, void *statuses),
           (count, requests, index, done, statuses), count, *done, 1, index)
COMPLETING(Waitsome, (int count, void *requests, int *finished, int *which, void *statuses),
           (count, requests, finished, which, statuses), count, 1, *finished, which)
COMPLETING(Testsome, (int count, void *requests, int *finished, int *which, void *statuses),
           (count, requests, finished, which, statuses), count, *finished, *finished, which)

WRAP(Start, TRANSFER, (void *request), (request), start_request(handle_at(request, 0)))
WRAP(Startall, TRANSFER, (int count, void *requests), (count, requests),
     for (int i = 0; i < count; i++) start_request(handle_at(requests, i)))
COUNTED(Request_free, TRANSFER, (void *request), (request), handle key = handle_at(request, 0),
        drop(REQUEST, key))

/* Communicators. A rank that is left out of a new one gets the null handle. */

static void made(const void *comm) {
    handle key = handle_at(comm, 0);
    if (key != abi.no_communicator) learn(key, 1);
}

#define MAKING(name, parameters, arguments) \
    WRAP(name, COLLECTIVE, (handle comm, SPREAD parameters), (comm, SPREAD arguments), \
         note_collective(comm, 0); made(new))

MAKING(Comm_dup, (void *new), (new))
MAKING(Comm_dup_with_info, (handle info, void *new), (info, new))
MAKING(Comm_create, (handle group, void *new), (group, new))
MAKING(Comm_split, (int colour, int key, void *new), (colour, key, new))
MAKING(Comm_split_type, (int type, int key, handle info, void *new), (type, key, info, new))
MAKING(Cart_create, (int count, int *sizes, int *wraps, int reorder, void *new),
       (count, sizes, wraps, reorder, new))
MAKING(Cart_sub, (int *kept, void *new), (kept, new))
WRAP(Comm_create_group, TRANSFER, (handle comm, handle group, int tag, void *new),
     (comm, group, tag, new), made(new))
COUNTED(Comm_free, TRANSFER, (void *comm), (comm), handle key = handle_at(comm, 0),
        drop(COMMUNICATOR, key))
COUNTED(Comm_disconnect, TRANSFER, (void *comm), (comm), handle key = handle_at(comm, 0),
        drop(COMMUNICATOR, key))

/* Calls that may block on a partner that is not recorded. Left out, their waiting would pass for
 * the rank's own work. Their arguments are only handed on, so each goes at pointer width. */

#define BLOCKING(name, parameters, arguments) WRAP(name, WAITING, parameters, arguments, )
#define BLOCKING_1(name) BLOCKING(name, (handle a), (a))
#define BLOCKING_2(name) BLOCKING(name, (handle a, handle b), (a, b))
#define BLOCKING_5(name) \
    BLOCKING(name, (handle a, handle b, handle c, handle d, handle e), (a, b, c, d, e))
#define BLOCKING_6(name) \
    BLOCKING(name, (handle a, handle b, handle c, handle d, handle e, handle f), (a, b, c, d, e, f))
#define BLOCKING_AT(name) \
    BLOCKING(name, (handle a, int64_t offset, handle c, handle d, handle e, handle f), \
             (a, offset, c, d, e, f))

BLOCKING_6(Win_create)
BLOCKING_6(Win_allocate)
BLOCKING_6(Win_allocate_shared)
BLOCKING_1(Win_free)
BLOCKING_2(Win_fence)
BLOCKING(Win_start, (handle group, int mode, handle window), (group, mode, window))
BLOCKING_1(Win_complete)
BLOCKING_1(Win_wait)
BLOCKING(Win_lock, (int type, int rank, int mode, handle window), (type, rank, mode, window))
BLOCKING_2(Win_lock_all)
BLOCKING_2(Win_unlock)
BLOCKING_1(Win_unlock_all)
BLOCKING_2(Win_flush)
BLOCKING_1(Win_flush_all)
BLOCKING_5(File_open)
BLOCKING_1(File_close)
BLOCKING_1(File_sync)
BLOCKING_AT(File_set_view)
BLOCKING_5(File_read_all)
BLOCKING_5(File_write_all)
BLOCKING_5(File_read_ordered)
BLOCKING_5(File_write_ordered)
BLOCKING_AT(File_read_at_all)
BLOCKING_AT(File_write_at_all)
BLOCKING_6(Intercomm_create)
