"""Real programs whose traffic is known, recorded under both MPIs, both languages, PVM and Slurm."""

from collections import Counter

import pytest

from tests.support.slurm import Sandbox

LIBRARIES = ["openmpi", "mpich"]
RING = [(0, 1), (1, 2), (2, 0)]


def ring(tag, size, count=1):
    return Counter({(sender, receiver, tag, size): count for sender, receiver in RING})


C_TRAFFIC = sum(
    (ring(*each) for each in [(2, 16), (3, 24), (4, 32), (5, 8), (5, 16), (6, 8), (6, 16)]),
    Counter({(1, 0, 1, 8): 5, (2, 0, 1, 8): 5, (2, 0, 7, 56): 1, (1, 2, 8, 64): 1}),
) + (ring(9, 72, 3) + ring(10, 80))


def matched(replay, lanes=None):
    """The messages by sender, receiver, tag and size. Both ends of each must agree."""
    lanes = lanes or replay.lanes
    assert (replay.traffic.unreceived, replay.traffic.unsent) == (0, 0)
    cargo = {lane: lane.cargo() for lane in lanes}
    found = Counter()
    for message in replay.traffic.messages:
        if message.sender in cargo:
            arrived = cargo[message.receiver]
            if arrived.messages[message.receive] == 1:
                assert arrived.sizes[message.receive] == message.size
            assert message.receiver.ended[message.receive] >= message.sender.began[message.send]
            ends = lanes.index(message.sender), lanes.index(message.receiver)
            found[(*ends, message.tag, message.size)] += 1
    return found


def collectives(replay):
    return Counter(
        (lane.total(call).name, len(members), lane.cargo().sizes[call])
        for members in replay.traffic.collectives
        for lane, call in members[:1]
    )


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_kind_of_message_in_c_is_counted_and_matched(lab, library):
    lab.describe(library, "$MPICC -w traffic.c -o traffic", "$RVCE_LAUNCH ./traffic")
    lab.run()
    replay = lab.replay()
    assert matched(replay) == C_TRAFFIC
    assert sum(flow.size for flow in replay.flows()) == sum(key[3] for key in C_TRAFFIC.elements())
    assert collectives(replay) == {
        ("MPI_Barrier", 3, 0): 1,
        ("MPI_Comm_dup", 3, 0): 1,
        ("MPI_Comm_split", 3, 0): 2,
        ("MPI_Bcast", 2, 32): 1,
        ("MPI_Allreduce", 3, 16): 1,
        ("MPI_Gather", 3, 24): 1,
        ("MPI_Finalize", 3, 0): 1,
    }


@pytest.mark.parametrize("library", LIBRARIES)
def test_fortran_is_counted_through_each_of_its_bindings(lab, library):
    each = "for binding in HEADER MODULE F08; do {}; done"
    build = each.format("$MPIFC -w -D$binding traffic.F90 -o $binding")
    lab.describe(library, build, each.format("$RVCE_LAUNCH ./$binding"))
    lab.run()
    replay = lab.replay()
    assert len(replay.lanes) == 9
    for first in (0, 3, 6):
        lanes = replay.lanes[first : first + 3]
        assert matched(replay, lanes) == ring(2, 16, 4) + Counter({(2, 0, 7, 56): 1})


def test_one_tracer_serves_both_libraries_whoever_starts_the_ranks(lab):
    build = "mpicc.openmpi ring.c -o a && mpicc.mpich ring.c -o b"
    run = "$RVCE_LAUNCH ./a 3 -1 finish; mpiexec.mpich -n 2 ./b 4 -1 finish"
    lab.describe("openmpi", build, run, ranks=2)
    lab.run()
    assert [flow.messages for flow in lab.replay().flows()] == [3, 3, 4, 4]


def test_a_library_that_an_interpreter_loads_privately_is_traced(lab):
    lab.box.write("host.c", HOST)
    build = "$MPICC -shared -fPIC -Dmain=ring ring.c -o ring.so && $CC host.c -o host -ldl"
    lab.describe("openmpi", build, "$RVCE_LAUNCH ./host 2 -1 finish")
    lab.run()
    assert matched(lab.replay()) == ring(0, 4, 2)


HOST = """#include <dlfcn.h>
int main(int argc, char **argv) {
    int (*ring)(int, char **) = dlsym(dlopen("./ring.so", RTLD_NOW | RTLD_LOCAL), "ring");
    return ring(argc, argv);
}
"""


def test_a_wide_count_is_never_cut_short_for_a_library_that_lacks_them(lab):
    lab.describe("openmpi", "$MPICC -fPIC wide.c -o wide", "$RVCE_LAUNCH ./wide", ranks=1)
    lab.run()
    replay = lab.replay()
    assert matched(replay) == {(0, 0, 0, 4): 1}
    assert "MPI_Send" in [total.name for total in replay.lanes[0].record.calls]


def test_pvm_spawns_sends_multicasts_and_barriers(lab):
    lab.describe("pvm", "$CC tasks.c -o tasks -lgpvm3 -lpvm3", "./tasks")
    lab.run()
    replay = lab.replay()
    expected = {(worker, 0, 2, 8): 3 for worker in (1, 2)}
    expected |= {(0, worker, tag, 4 * tag): 1 for worker in (1, 2) for tag in (1, 3, 4)}
    assert matched(replay) == expected
    assert [child for _, _, child in replay.traffic.spawns] == replay.lanes[1:]
    assert collectives(replay) == {("pvm_barrier", 3, 0): 2}


@pytest.fixture(scope="module")
def slurm():
    with Sandbox(nodes=3) as sandbox:
        yield sandbox


@pytest.mark.parametrize("library", LIBRARIES)
def test_three_slurm_nodes_are_traced_and_sampled(lab, slurm, library):
    more = "[remote]\nbackend = slurm\n[job]\nnodes = 3\n"
    build, run = "$MPICC -w traffic.c -o traffic", "$RVCE_LAUNCH ./traffic linger"
    lab.describe(library, build, run, tracing="processes", more=more)
    lab.box.env |= slurm.env | {"OMPI_MCA_btl": "self,tcp", "UCX_TLS": "self,tcp"}
    lab.box.env["UCX_NET_DEVICES"] = "lo"
    lab.box.rvce("run")
    replay = lab.replay()
    assert matched(replay) == C_TRAFFIC
    assert [lane.record.node for lane in replay.lanes] == ["n1", "n2", "n3"]
    sampled = [p.record for p in replay.processes if p.record.name == "traffic"]
    ranks = [lane.record for lane in replay.lanes]
    assert sorted((p.node, p.pid) for p in sampled) == [(rank.node, rank.pid) for rank in ranks]
