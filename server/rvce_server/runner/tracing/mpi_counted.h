/* The MPI calls that take a count. Included twice: MPI 4 gives each a twin with a wide count. */

#define SEND(name) \
    COUNTED(name, TRANSFER, (void *data, COUNT count, handle type, int to, int tag, handle comm), \
            (data, FIT(count), type, to, tag, comm), , \
            note_send(communicator(comm), to, tag, bytes_of(count, type)))
#define REQUESTING(name, after) \
    COUNTED(name, TRANSFER, \
            (void *data, COUNT count, handle type, int peer, int tag, handle comm, void *request), \
            (data, FIT(count), type, peer, tag, comm, request), , after)
#define ISEND(name, waits) \
    REQUESTING(name, \
               start_send(request, communicator(comm), peer, tag, bytes_of(count, type), waits))
#define SEND_INIT(name, waits) \
    REQUESTING(name, struct entry *made = track(request, communicator(comm), SENT); \
               made->persistent = 1; made->synchronous = waits; made->peer = peer; \
               made->tag = tag; made->bytes = bytes_of(count, type))

SEND(Send)
SEND(Ssend)
SEND(Bsend)
SEND(Rsend)
ISEND(Isend, 0)
ISEND(Issend, 1)
ISEND(Ibsend, 0)
ISEND(Irsend, 0)
SEND_INIT(Send_init, 0)
SEND_INIT(Ssend_init, 1)
SEND_INIT(Bsend_init, 0)
SEND_INIT(Rsend_init, 0)
REQUESTING(Irecv,
           if (peer != abi.no_process) post_receive(track(request, communicator(comm), RECEIVED)))
REQUESTING(Recv_init,
           if (peer != abi.no_process) track(request, communicator(comm), RECEIVED)->persistent = 1)

COUNTED(Recv, WAITING,
        (void *data, COUNT count, handle type, int from, int tag, handle comm, void *status),
        (data, FIT(count), type, from, tag, comm, status), KEEP_STATUS,
        note_receive(communicator(comm), status, -1))

COUNTED(Sendrecv, TRANSFER,
        (void *out, COUNT count, handle type, int to, int tag, void *in, COUNT room, handle in_type,
         int from, int in_tag, handle comm, void *status),
        (out, FIT(count), type, to, tag, in, FIT(room), in_type, from, in_tag, comm, status),
        KEEP_STATUS, note_send(communicator(comm), to, tag, bytes_of(count, type));
        note_receive(communicator(comm), status, -1))

COUNTED(Sendrecv_replace, TRANSFER,
        (void *data, COUNT count, handle type, int to, int tag, int from, int in_tag, handle comm,
         void *status),
        (data, FIT(count), type, to, tag, from, in_tag, comm, status), KEEP_STATUS,
        note_send(communicator(comm), to, tag, bytes_of(count, type));
        note_receive(communicator(comm), status, -1))

COUNTED(Mrecv, TRANSFER, (void *data, COUNT count, handle type, void *message, void *status),
        (data, FIT(count), type, message, status), KEEP_STATUS;
        handle key = handle_at(message, 0), struct entry *probed = *slot_of(MESSAGE, key);
        if (probed) note_receive(probed, status, probed->posted); drop(MESSAGE, key))

COUNTED(Imrecv, TRANSFER, (void *data, COUNT count, handle type, void *message, void *request),
        (data, FIT(count), type, message, request), handle key = handle_at(message, 0),
        struct entry *probed = *slot_of(MESSAGE, key);
        if (probed) track(request, probed, RECEIVED)->posted = probed->posted; drop(MESSAGE, key))

/* Each collective has a twin that does not block. `bytes` is the size of this rank's own block. */
#define BOTH(name, twin, parameters, arguments, bytes) \
    COUNTED(name, COLLECTIVE, parameters, arguments, , note_collective(comm, bytes)) \
    COUNTED(twin, TRANSFER, (SPREAD parameters, void *request), (SPREAD arguments, request), , \
            start_collective(request, communicator(comm), bytes))
#define REDUCING(name, twin) \
    BOTH(name, twin, (void *out, void *in, COUNT count, handle type, handle op, handle comm), \
         (out, in, FIT(count), type, op, comm), bytes_of(count, type))
#define EXCHANGING(name, twin) \
    BOTH(name, twin, \
         (void *out, COUNT count, handle type, void *in, COUNT room, handle in_type, handle comm), \
         (out, FIT(count), type, in, FIT(room), in_type, comm), bytes_of(room, in_type))
#define ROOTED(name, twin, bytes) \
    BOTH(name, twin, \
         (void *out, COUNT count, handle type, void *in, COUNT room, handle in_type, int root, \
          handle comm), \
         (out, FIT(count), type, in, FIT(room), in_type, root, comm), root < 0 ? 0 : bytes)

REDUCING(Allreduce, Iallreduce)
REDUCING(Scan, Iscan)
REDUCING(Exscan, Iexscan)
REDUCING(Reduce_scatter_block, Ireduce_scatter_block)
EXCHANGING(Allgather, Iallgather)
EXCHANGING(Alltoall, Ialltoall)
EXCHANGING(Neighbor_allgather, Ineighbor_allgather)
EXCHANGING(Neighbor_alltoall, Ineighbor_alltoall)
ROOTED(Gather, Igather, out == abi.in_place ? bytes_of(room, in_type) : bytes_of(count, type))
ROOTED(Scatter, Iscatter, in == abi.in_place ? bytes_of(count, type) : bytes_of(room, in_type))
BOTH(Bcast, Ibcast, (void *data, COUNT count, handle type, int root, handle comm),
     (data, FIT(count), type, root, comm), root == abi.no_process ? 0 : bytes_of(count, type))
BOTH(Reduce, Ireduce,
     (void *out, void *in, COUNT count, handle type, handle op, int root, handle comm),
     (out, in, FIT(count), type, op, root, comm),
     root == abi.no_process ? 0 : bytes_of(count, type))
