/* Known PVM traffic between a parent and two workers. Messages with tag N have 4 * N bytes. */
#include <pvm3.h>
#include <stddef.h>

static int numbers[8];

static void pack(int count) {
    pvm_initsend(PvmDataDefault);
    pvm_pkint(numbers, count, 1);
}

int main(void) {
    int parent = pvm_parent(), workers[2], from, tag, bytes;
    pvm_joingroup("all");
    if (parent < 0 && pvm_spawn("tasks", NULL, PvmTaskDefault, "", 2, workers) != 2) return 1;
    if (pvm_barrier("all", 3) < 0) return 1;
    if (parent < 0) {
        pack(1), pvm_mcast(workers, 2, 1);
        for (int i = 0; i < 6; i++) pvm_recv(-1, 2);
        pvm_psend(workers[0], 3, numbers, 3, PVM_INT);
        pvm_psend(workers[1], 3, numbers, 3, PVM_INT);
        pack(4), pvm_bcast("all", 4);
    } else {
        pvm_recv(parent, 1);
        for (int i = 0; i < 3; i++) pack(2), pvm_send(parent, 2);
        pvm_precv(-1, 3, numbers, 8, PVM_INT, &from, &tag, &bytes);
        while (!pvm_nrecv(-1, 4)) continue;
    }
    if (pvm_gsize("all") != 3 || pvm_getinst("all", pvm_gettid("all", 1)) != 1) return 1;
    pvm_barrier("all", 3);
    /* The step ends with the parent, and would cut off a worker that is still in the barrier. */
    while (parent < 0 && pvm_gsize("all") > 1) continue;
    pvm_lvgroup("all");
    return pvm_exit();
}
