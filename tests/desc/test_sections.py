"""What each section means."""

from datetime import datetime

import pytest

from rvce.core.errors import DescriptionError, UsageError
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import Metric, PathRule, Resources, Retry, StepSpec, Tasks, TraceSpec
from rvce.core.storage import records
from rvce.desc import load, values
from rvce.desc.compose import compose


def test_what_is_not_said_costs_no_bytes(read):
    description = read("")
    assert description.remote == RemoteSettings(dir="rvce/heat")
    assert records.to_plain(description.job) == {"name": "heat", "description": "job.desc"}


def test_remote(read):
    description = read("""
        [params]
        pod = my pod
        [remote]
        host = box
        dir = $SCRATCH/${USER}/${pod}
        command = kubectl exec -i ${pod} --
        python = /opt/my python/bin/python3
        backend = SLURM
        bandwidth = 200kbit
        keep-link = no
        retry-for = 1h
        poll = 2m
    """)
    assert description.remote == RemoteSettings(
        host="box",
        dir="$SCRATCH/${USER}/my pod",
        transport="command",
        command=("kubectl", "exec", "-i", "my pod", "--"),
        python="/opt/my python/bin/python3",
        backend="slurm",
        bandwidth=25_000,
        keep_link=0,
        retry_for=3600,
    )
    assert (description.job.backend, description.job.poll) == ("slurm", 120)


def test_job(read):
    job = read("""
        [job]
        name = my job
        tags = a, b c
        priority = P1
        hold = on
        start = +2h
        cpus = 2
        ranks = 4
        nodes = 2
        memory = 1.5GiB
        disk = 2 GB
        gpus = a100:2
        licenses = innovus:2, calibre
        needs = fast
        time = 1-02:03:04
        checkpoint = SIGUSR1 90s
        after = 12, 13_4
        after_fail = 9
        array = 0,3,7-9, 20-30:2 % 8
        retries = 2
        retry-delay = 1m
        retry-on = lost, Timeout, 75
        snapshot = yes
        share = big data, .venv/
        parallel = MPI
        notify = mail -s "${RVCE_JOB_ID} #1" me  # comment
        extra = --qos=low --comment="a b"
    """).job
    licences = {"innovus": 2, "calibre": 1}
    assert job.resources == Resources(
        2, 4, 2, 3 << 29, 2 << 30, 2, "a100", licences, ("fast",), 93784
    )
    assert (job.name, job.tags, job.priority, job.hold) == ("my job", ("a", "b", "c"), 50, True)
    assert (job.start_in, job.checkpoint_signal, job.checkpoint_before) == (7200, "USR1", 90)
    assert (job.after, job.after_fail) == (("12", "13_4"), ("9",))
    assert job.tasks == Tasks(((0, 0, 1), (3, 3, 1), (7, 9, 1), (20, 30, 2)), throttle=8)
    assert job.retry == Retry(2, 60, ("lost", "timeout", "75"))
    assert (job.snapshot, job.share, job.parallel) == (True, ("big data", ".venv"), "mpi")
    assert job.notify == 'mail -s "${RVCE_JOB_ID} #1" me'
    assert job.extra == ("--qos=low", "--comment=a b")


@pytest.mark.parametrize(
    ("parser", "texts", "expected"),
    [
        (values.duration, ["90m", "1h30m", "1h 30m", "1.5H", "01:30:00", "0-1:30:00"], 5400),
        (values.duration, ["2d", "2 days", "48:00:00"], 172800),
        (values.size, ["2G", "2g", "2 GB", "2GiB", "2048M", "2Gi"], 2 << 30),
        (values.rate, ["200kbit", "200 kbit/s", "200Kbps", "0.2Mbit", "25000B/s"], 25_000),
        (values.boolean, ["no", "False", "OFF"], False),
        (values.start_time, ["2030-01-31T18:00Z", "2030-01-31 19:00+01:00"], (1896112800, None)),
    ],
)
def test_spellings_of_values(parser, texts, expected):
    assert [parser(text) for text in texts] == [expected] * len(texts)


@pytest.mark.parametrize("text", ["9:05", "09:05", "9:05:00"])
def test_a_time_of_day_is_the_next_such_time(text):
    now = datetime.now()
    start = datetime.fromtimestamp(values.start_time(text)[0])
    assert (start.hour, start.minute, (start - now).days) == (9, 5, 0)


def test_paths(read, folder, home):
    (home / "big.bin").touch()
    (folder / "odd [1] #2 a=b").touch()
    description = read(f"""
        [mkdir]
        out/logs/
        [send]
        {folder}/src
        ~/big.bin -> input/  compress=no
        ../heat/Makefile -> GNUmakefile
        "odd [1] #2 a=b"
        **/*.bin -> meshes
        absent optional=yes
        [fetch]
        /scratch/core -> dumps/core optional=on
        "my [1]"/*.txt
        !*.tmp
    """)
    assert description.mkdir == ("out/logs",)
    assert description.send == (
        PathRule("src"),
        PathRule(f"{home}/big.bin", "input/", compress=False),
        PathRule("../heat/Makefile", "GNUmakefile"),
        PathRule("odd [1] #2 a=b", literal=True),
        PathRule("**/*.bin", "meshes"),
        PathRule("absent", optional=True),
    )
    assert description.job.fetch == (
        PathRule("/scratch/core", "dumps/core", optional=True),
        PathRule("my [[]1]/*.txt"),
        PathRule("*.tmp", exclude=True),
    )


def test_params_are_put_in_settings_and_paths_but_never_in_shell(read):
    text = """
        [params]
        n = 2
        out = run-${n}
        dep =
        odd = x
        [env]
        A = ${odd} $HOME
        [job]
        cpus = ${n}
        after = ${dep}
        [run]
        echo ${odd}
        [fetch]
        ${out}/${odd}
        $${n}
    """
    job = read(text, n="8", odd='a" -> b # $(c) ${n}').job
    assert (job.resources.cpus, job.after, job.params["out"]) == (8, (), "run-8")
    assert job.fetch == (PathRule('run-8/a" -> b # $(c) ${n}'), PathRule("${n}"))
    assert (job.run, job.env) == ("echo ${odd}", {"A": "${odd} $HOME"})


def test_a_sweep_keeps_its_values_as_text_and_spreads_over_paths(read):
    text = """
        [sweep]
        mesh = a, b
        version = 3.10, 007, no, "x, y", ""
        [send]
        data/${mesh}.bin
        [job]
        array = %3
        [fetch]
        out/${mesh}-${RVCE_TASK_ID}.txt
    """
    description = read(text)
    axes = {"mesh": ("a", "b"), "version": ("3.10", "007", "no", "x, y", "")}
    assert description.job.tasks == Tasks(axes=axes, throttle=3)
    assert description.job.snapshot
    assert description.send == (PathRule("data/a.bin"), PathRule("data/b.bin"))
    assert description.job.fetch == (PathRule("out/*-*.txt"),)
    assert read(text, mesh="b").send == (PathRule("data/b.bin"),)


def test_steps_follow_each_other_unless_told_otherwise(read):
    job = read("""
        [step prepare]
        a
        [run]
        b
        [step left] cpus=2 memory=2 GB time = 1h 30m
        c
        [step right] after=Prepare
        d
        [STEP watch] after=none  # at once
        e
        [step join] after=left, right ranks=2
        f
    """).job
    assert (job.run, job.run_after) == ("b", ("prepare",))
    assert job.steps == (
        StepSpec("prepare", "a"),
        StepSpec("left", "c", cpus=2, memory=2 << 30, time=5400, after=("run",)),
        StepSpec("right", "d", after=("prepare",)),
        StepSpec("watch", "e"),
        StepSpec("join", "f", ranks=2, after=("left", "right")),
    )


def test_a_quoted_metric_keeps_its_quotes_and_draws_a_warning(read):
    found = read('[metrics]\na = "a: (.*)" in log\nb = "b": "(.*)"\nc = \\"(.*)\\"\n')
    assert found.job.metrics[0] == Metric("a", '"a: (.*)"', "log")
    (warning,) = found.warnings
    assert warning.startswith("job.desc:2: these double quotes are part of")


def test_metrics_and_trace(read):
    job = read(r"""
        [metrics]
        # a comment
        Loss = step #\d+ loss: (\S+)
        took = done in (\d+)s
        cells = (\d+) cells in the design
        wns = WNS in ns (\S+) in reports/timing v2.rpt
        [trace]
        processes, MPI
        interval = 500ms
        max_size = 8M
    """).job
    assert job.metrics == (
        Metric("Loss", r"step #\d+ loss: (\S+)"),
        Metric("took", r"done in (\d+)s"),
        Metric("cells", r"(\d+) cells in the design"),
        Metric("wns", r"WNS in ns (\S+)", "reports/timing v2.rpt"),
    )
    assert job.trace == TraceSpec(("processes", "mpi"), 0.5, 8 << 20)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[remote]\nhost = -v", "is not an ssh alias"),
        ("[remote]\nhost = box:/scratch", "the folder goes in `dir`"),
        ("[remote]\nhost = box:70000", "is not an ssh alias"),
        ("[remote]\ntransport = opnssh", "did you mean `openssh`?"),
        ("[remote]\ntransport = command", "needs a prefix"),
        ("[remote]\ntransport = openssh\ncommand = x", "needs `transport = command`"),
        ("[remote]\nbandwidth = 200k", "ambiguous"),
        ("[remote]\ncpus = 2", "`cpus` belongs in [job]"),
        ("[job]\nbackend = slurm", "`backend` belongs in [remote]"),
        ("[job]\nmemory = 4", "ambiguous"),
        ("[job]\ntime = 30:00", "ambiguous"),
        ("[job]\ntime = 0s", "more than zero"),
        ("[job]\nwalltime = 1h", "did you mean `time`?"),
        ("[job]\ncpus = 0", "1 or more"),
        ("[job]\nhold = maybe", "neither `yes` nor `no`"),
        ("[job]\nstart = soon", "not a start time"),
        ("[job]\nafter = prepare", "not a job's id"),
        ("[job]\narray = 9-1", "does not count upwards"),
        ("[job]\narray = 1-5,5", "overlap"),
        ("[job]\narray = 1-999999999", "over the limit"),
        ("[job]\narray = %4", "needs a [sweep]"),
        ("[job]\narray = 1-4\n[sweep]\na = 1", "only a throttle"),
        ("[job]\ncheckpoint = USR1 2m\ntime = 1m", "before the start"),
        ("[job]\ncheckpoint = KILL 2m", "unknown signal"),
        ("[job]\nretries = 1\nretry-on = lsot", "did you mean `lost`?"),
        ("[job]\nshare = ../data", "outside the tree"),
        ("[job]\nextra = --a='b", "not closed"),
        ("[params]\nsize = 1\n[job]\ncpus = ${szie}", "4:8 unknown param `szie`; did you mean"),
        ("[sweep]\nn = 1, 2\n[job]\nqueue = ${n}", "differs from task to task"),
        ("[sweep]\nn = 1\n[fetch]\na -> ${n}", "differs from task to task"),
        ("[sweep]\nn =", "needs values"),
        ("[sweep]\n" + "".join(f"{n} = 1,2,3,4,5,6,7\n" for n in "abcdef"), "117,649 tasks"),
        ("[params]\na = " + "x" * 9999 + "\nb = " + "${a}" * 9999, "too large"),
        ("[send]\n../heat", "add `-> heat`"),
        ("[send]\nsrc/../../heat", "outside the folder"),
        ("[send]\nsrc -> ../x", "outside the tree"),
        ("[send]\nsrc -> /tmp/x", "outside the tree"),
        ("[send]\nsrc -> a/../.rvce/x", "rvce's own state"),
        ("[send]\nsrc ->", "say where it goes"),
        ("[send]\nsrc/*.c -> *.txt", "cannot be a pattern"),
        ("[send]\nsrc compres=no", "did you mean `compress`?"),
        ("[send]\nsrc Makefile", "a line of its own"),
        ("[send]\nsrc\\main.c", "did you mean `src/main.c`?"),
        ("[send]\n*.f90", "add `optional=yes`"),
        ("[send]\n!src", "[ignore]"),
        ('[send]\n"src', "not closed"),
        ("[send]\ndata/a.bin -> Makefile\nMakefile", "would both arrive as `Makefile`"),
        ("[fetch]\n/scratch/out", "outside the folder"),
        ("[fetch]\n.rvce/runs", "rvce's own state"),
        ("[mkdir]\n~/x", "outside the tree"),
        ("[mkdir]\n" + "a/" * 300, "over the limit"),
        ("[step]\nx", "needs a name"),
        ("[step run]\nx", "cannot be named"),
        ("[step a]", "no commands"),
        ("[step solve]\nx\n[step b] after=slove\nx", "did you mean `solve`?"),
        ("[step a] after=b\nx\n[step b]\nx", "wait for each other"),
        ("[job]\ncpus = 2\n[step a] cpus=4\nx", "more than its job"),
        ("[metrics]\na = (b", "not a regular expression"),
        ("[metrics]\na = b", "round brackets"),
        ("[trace]\nproceses", "did you mean `processes`?"),
    ],
    ids=lambda text: text[:40],
)
def test_mistakes(mistakes, text, expected):
    (found,) = mistakes(text)
    assert expected in found


def test_set_must_name_a_param(mistakes):
    assert mistakes("[params]\nsize = 1", szie="2") == [
        "1:1 --set: unknown param `szie`; did you mean `size`?"
    ]
    assert load.parse_overrides(["a=1", "a=b=c", "d="]) == {"a": "b=c", "d": ""}
    with pytest.raises(UsageError, match="NAME=VALUE"):
        load.parse_overrides(["size"])


def test_a_key_that_does_nothing_draws_a_warning(read):
    (warning,) = read("[job]\nretry-on = failed").warnings
    assert warning == "job.desc:2: `retry-on` does nothing without `retries`"


def test_the_remote_can_be_read_from_a_file_with_other_mistakes(folder):
    (folder / "job.desc").write_text("[remote]\nhost = box\n[send]\ngone\n[jbo]\n")
    assert load.load_remote(folder / "job.desc").host == "box"
    (folder / "job.desc").write_text("[remtoe]\nhost = box\n")
    with pytest.raises(DescriptionError, match="did you mean `remote`"):
        load.load_remote(folder / "job.desc")


def test_a_mapping_of_sections_meets_the_same_checks(read, mistakes):
    odd = ' a "b" # c, d'
    description = read(
        compose(
            {
                "send": {"src": None, "data/mesh v2.bin": "in put/a=b"},
                "params": {"odd": odd, "empty": ""},
                "sweep": {"n": [1, 2.5, odd]},
                "job": {"cpus": 4, "hold": True, "licenses": {"x": 2}, "extra": ["-a", "b c"]},
                "step solve cpus=2": ["a", "b"],
                "fetch": {"out #1/*.txt": None},
            }
        )
    )
    job = description.job
    assert description.send[1] == PathRule("data/mesh v2.bin", "in put/a=b")
    assert (job.params, job.tasks.axes) == ({"odd": odd, "empty": ""}, {"n": ("1", "2.5", odd)})
    assert (job.hold, job.resources.licenses, job.extra) == (True, {"x": 2}, ("-a", "b c"))
    assert job.steps == (StepSpec("solve", "a\nb", cpus=2),)
    assert job.fetch == (PathRule("out #1/*.txt"),)
    assert "ambiguous" in mistakes(compose({"job": {"time": 30}}))[0]
    with pytest.raises(DescriptionError, match="line break"):
        compose({"params": {"a": "1\n[run]\nx"}})
    with pytest.raises(DescriptionError, match="another title"):
        compose({"run": "x\n[remote]\nhost = y"})


@pytest.mark.parametrize(
    "text",
    [
        "[remote]\nhost = elsewhere",
        "[send]\n../private.csv -> x",
        "[send]\n../absent -> x",
        "[send]\n~ -> x",
        "[send]\nlink.csv",
        "[send]\n*.csv",
        "[send]\n../*.csv -> x",
        "[sweep]\nfrom = ../private.csv",
        "[sweep]\nfrom = link.csv",
    ],
)
def test_a_confined_description_learns_nothing_of_what_lies_outside(folder, text):
    (folder.parent / "private.csv").write_text("hush,hush\n")
    (folder / "link.csv").symlink_to("../private.csv")
    with pytest.raises(DescriptionError, match=r"not allowed here|may not choose") as caught:
        load.load_text(text, folder, confined=True)
    assert len(caught.value.mistakes) == 1 and "hush" not in str(caught.value)
    assert load.load_text("[send]\n.\ndata/*", folder, confined=True).send


def test_a_name_that_the_shell_uses_draws_a_warning(tmp_path):
    (tmp_path / "runs.csv").write_text("RANDOM,path\nyes,a\n")
    text = "[params]\nPATH = a\nCC = gcc\n[sweep]\nfrom = runs.csv\nHOME = a, b\n"
    warnings = load.load_text(text, tmp_path).warnings
    assert [each.split("`")[:2] for each in warnings] == [
        ["job.desc:2: ", "PATH"],
        ["runs.csv:1: ", "RANDOM"],
        ["job.desc:6: ", "HOME"],
    ]
