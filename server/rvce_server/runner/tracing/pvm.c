/* The PVM tracer: preloaded into every process of a step, and idle until one uses PVM.
 * A task is known by its tid. Sizes are those of the packed message, as pvm_bufinfo gives them.
 */
#include "lane.h"

static struct {
    int (*mytid)(void), (*getsbuf)(void), (*bufinfo)(int, int *, int *, int *);
} pvm;

#define LOAD(name) (*(void **)&pvm.name = find("pvm_" #name))

static int traced(void) {
    static int tried;
    /* The group server is PVM's own, and its messages are part of the group calls. */
    if (!tried && !depth && strcmp(program_invocation_short_name, "pvmgs")) {
        int64_t began = now();
        tried = depth = 1;
        int tid = LOAD(mytid) && LOAD(getsbuf) && LOAD(bufinfo) ? pvm.mytid() : -1;
        if (tid > 0) open_lane("pvm", tid, 0, "", began);
        depth = 0;
    }
    return recording();
}

static int packed_bytes(void) {
    int bytes = 0, tag, tid, buffer = pvm.getsbuf();
    if (buffer > 0) pvm.bufinfo(buffer, &bytes, &tag, &tid);
    return bytes;
}

/* Indexed by PVM_STR, PVM_BYTE, PVM_SHORT and so on. */
static int64_t bytes_of(const void *data, int count, int type) {
    static const int sizes[] = {1, 1, 2, 4, 4, 8, 8, 16, sizeof(long), 2, 4, sizeof(long)};
    if (type == 0) return strlen(data) + 1;
    return type > 0 && type < 12 ? (int64_t)count * sizes[type] : 0;
}

static void note_receive(int buffer) {
    int bytes, tag, tid;
    if (!buffer) note_poll();
    else if (pvm.bufinfo(buffer, &bytes, &tag, &tid) >= 0) note(RECEIVED, tid, tag, 0, bytes, -1);
}

/* A multicast reaches each task once, and never its sender. */
static void note_multicast(const int *tids, int count, int tag) {
    int bytes = packed_bytes();
    for (int i = 0; i < count; i++) {
        int first = 0;
        while (tids[first] != tids[i]) first++;
        if (first == i && tids[i] != lane->id) note(SENT, tids[i], tag, 0, bytes, -1);
    }
}

static void note_group(const char *group, int64_t bytes) {
    uint32_t context = 1;
    while (*group) context = mix(context, *group++);
    note(JOINED, 0, 0, context, bytes, -1);
}

/* pvm_bcast finds the group's members and then multicasts, which is where they can be seen. */
static int *broadcast, broadcast_count;

static void keep_members(const int *tids, int count) {
    free(broadcast);
    broadcast = count > 0 ? malloc(count * sizeof *tids) : NULL;
    broadcast_count = broadcast ? count : 0;
    if (broadcast) memcpy(broadcast, tids, count * sizeof *tids);
}

#define WRAP_FULLY(name, kind, parameters, arguments, before, after) \
    EXPORT int pvm_##name parameters { \
        static struct site site = {"pvm_" #name, kind, NULL, 0, 0}; \
        if (!site.real && !(site.real = find("pvm_" #name))) return -24; /* PvmNotImpl */ \
        int(*real) parameters = (int(*) parameters)site.real; \
        before; \
        if (!traced()) return real arguments; \
        int64_t began = enter(&site); \
        int result = real arguments; \
        leave(&site, began); \
        if (result >= 0) { after; } \
        finish(); \
        return result; \
    }
#define WRAP(name, kind, parameters, arguments, after) \
    WRAP_FULLY(name, kind, parameters, arguments, , after)
#define OWN(name) int own_##name; if (!name) name = &own_##name

WRAP_FULLY(spawn, TRANSFER, (char *task, char **argv, int flags, char *where, int count, int *tids),
           (task, argv, flags, where, count, tids), int own[count > 0 ? count : 1];
           tids = tids ? tids : own,
           for (int i = 0; i < result; i++) note(SPAWNED, tids[i], 0, 0, 0, -1))
WRAP(send, TRANSFER, (int tid, int tag), (tid, tag), note(SENT, tid, tag, 0, packed_bytes(), -1))
WRAP(psend, TRANSFER, (int tid, int tag, void *data, int count, int type),
     (tid, tag, data, count, type), note(SENT, tid, tag, 0, bytes_of(data, count, type), -1))
WRAP_FULLY(mcast, TRANSFER, (int *tids, int count, int tag), (tids, count, tag),
           if (depth) keep_members(tids, count), note_multicast(tids, count, tag))
WRAP_FULLY(bcast, TRANSFER, (char *group, int tag), (group, tag), broadcast_count = 0,
           note_multicast(broadcast, broadcast_count, tag))
WRAP(recv, WAITING, (int tid, int tag), (tid, tag), note_receive(result))
WRAP(nrecv, WAITING, (int tid, int tag), (tid, tag), note_receive(result))
WRAP(trecv, WAITING, (int tid, int tag, void *timeout), (tid, tag, timeout), note_receive(result))
WRAP_FULLY(precv, WAITING,
           (int tid, int tag, void *data, int room, int type, int *from, int *in_tag, int *bytes),
           (tid, tag, data, room, type, from, in_tag, bytes),
           OWN(from); OWN(in_tag); OWN(bytes), note(RECEIVED, *from, *in_tag, 0, *bytes, -1))

/* These talk to pvmd or the group server, and those messages are not the program's. */
WRAP(joingroup, TRANSFER, (char *group), (group), )
WRAP(lvgroup, TRANSFER, (char *group), (group), )
WRAP(gsize, TRANSFER, (char *group), (group), )
WRAP(gettid, TRANSFER, (char *group, int member), (group, member), )
WRAP(getinst, TRANSFER, (char *group, int tid), (group, tid), )
WRAP(freezegroup, TRANSFER, (char *group, int size), (group, size), )
WRAP_FULLY(exit, TRANSFER, (void), (), if (!lane) return real(), )

WRAP(barrier, COLLECTIVE, (char *group, int count), (group, count), note_group(group, 0))
WRAP(reduce, COLLECTIVE,
     (void *how, void *data, int count, int type, int tag, char *group, int root),
     (how, data, count, type, tag, group, root), note_group(group, bytes_of("", count, type)))
WRAP(gather, COLLECTIVE, (void *in, void *out, int count, int type, int tag, char *group, int root),
     (in, out, count, type, tag, group, root), note_group(group, bytes_of("", count, type)))
WRAP(scatter, COLLECTIVE,
     (void *in, void *out, int count, int type, int tag, char *group, int root),
     (in, out, count, type, tag, group, root), note_group(group, bytes_of("", count, type)))
