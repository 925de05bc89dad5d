"""Named jobs, `host=` sections, defaults by host and `--job`, as a description is read."""

import pytest

from rvce.core.errors import UsageError
from rvce.desc import document, load, overrides, tables, workflow
from rvce.desc.mistakes import MistakesError
from rvce.desc.model import Choice
from rvce_server.system import login


@pytest.fixture
def chosen(folder):
    def read(text, job="", host=None, given=(), **options):
        choice = Choice(job, host, overrides.parse(given), **options)
        return load.load_text(text, folder, choice=choice)

    return read


@pytest.fixture
def config(home):
    path = home / ".config/rvce/config.yaml"
    path.parent.mkdir(parents=True)
    return path.write_text


BOTH = """
[job]
name = heat
cpus = 2
time = 1h
[env]
A = plain
[metrics]
x = x=(\\d+)
y = y=(\\d+)
[sweep]
seed = 1, 2
mesh = a
[fetch]
out
log
[run]
plain
[step more]
more
[JOB Solve]
CPUS = 16
[env solve]
A = own
[metrics solve]
y = Y=(\\d+)
[sweep solve]
mesh = a, b
[fetch solve]
log  optional=yes
field
[run solve]
  ./solve
"""


def test_named_sections_add_to_the_plain_ones_and_win(chosen):
    job = chosen(BOTH, "SOLVE").job
    assert (job.name, job.run, job.steps) == ("solve", "./solve", ())
    assert (job.resources.cpus, job.resources.time, job.env) == (16, 3600, {"A": "own"})
    assert {it.name: it.regex for it in job.metrics} == {"x": r"x=(\d+)", "y": r"Y=(\d+)"}
    assert job.tasks.axes == {"seed": ("1", "2"), "mesh": ("a", "b")}
    fetched = [(rule.source, rule.optional) for rule in job.fetch]
    assert fetched == [("out", False), ("log", True), ("field", False)]
    assert job.lines == {"step-1": str(BOTH.split("\n").index("  ./solve") + 1)}


def test_the_unnamed_job_is_as_it_would_be_alone(chosen):
    assert chosen(BOTH).job == chosen(BOTH.partition("[JOB Solve]")[0]).job
    assert "field" in [rule.source for rule in chosen(BOTH)._other_results]
    assert document.to_json(chosen(BOTH))["jobs"]["solve"]["job"]["cpus"] == 16


@pytest.mark.parametrize(
    "script",
    [
        "echo '\n[run fast]\n[python]\n'",
        "cat <<END\n[job x]\nEND",
        "[ run fast ] || true",
        "[python] && echo",
        "[run fast] | cat",
    ],
)
def test_what_the_first_release_read_as_shell_still_is(read, script):
    assert read(f"[run]\n{script}\n").job.run == script


def test_a_value_builds_on_the_weaker_one_and_others_follow_it(chosen):
    plain = "[env]\nPATH = a:$PATH\nDATA = /d\nOUT = $DATA/out\n"
    own = "[env x]\nROOT = /r\nDATA = ${ROOT}/d\nPATH = b:${PATH}:\\$PATH\n[run x]\ntrue"
    assert list(chosen(plain + own, "x").job.env.items()) == [
        ("PATH", "b:a:$PATH:\\$PATH"),
        ("ROOT", "/r"),
        ("DATA", "${ROOT}/d"),
        ("OUT", "$DATA/out"),
    ]


def test_send_has_the_files_of_every_jobs_sweep(chosen):
    text = "[send]\ndata/${m}.bin\n[sweep x]\nm = a\n[sweep y]\nm = b\n[run x]\n:\n[run y]\n:\n"
    assert [rule.source for rule in chosen(text + "[run z]\n:", "z").send] == [
        "data/a.bin",
        "data/b.bin",
    ]


def test_a_chain_has_each_job_once_and_after_those_it_waits_for(chosen):
    text = "".join(f"[run {name}]\n:\n" for name in "dcbae")
    text += "[job d]\nafter = b, 7\nafter-any = C\n[job b]\nafter = a\n[job c]\nafter = a\n"
    description = chosen(text, "d")
    assert workflow.chain(description._jobs, "d") == ["a", "b", "c", "d"]
    assert (description.job.after, description.job.waits) == (
        ("7",),
        {"b": "after", "c": "after_any"},
    )


def test_what_the_plain_job_waits_for_does_not_wait_for_itself(chosen):
    text = "[job]\nafter = b\n[job b]\nafter = a\n[run a]\n:\n[run b]\n:\n[run c]\n:\n[run]\n:"
    jobs = chosen(text)._jobs
    assert {name: list(job.waits) for name, job in jobs.items()} == {
        "": ["b"],
        "a": [],
        "b": ["a"],
        "c": ["b"],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[job a]\nafter = b\n[job b]\nafter = a", "6:9 these jobs wait for each other: a after b"),
        ("[job a]\nafter = a", "6:9 these jobs wait for each other: a after a"),
        ("[run mesh]\n:\n[job a]\nafter = msh", "8:9 unknown job `msh`; did you mean `mesh`?"),
        ("[run mesh]\n:\n[job msh]", "7:1 there is no `[run msh]`; did you mean `mesh`?"),
        ("[job a]\nafter = b\nafter-fail = b", "7:14 `b` is in another `after` key, on line 6"),
        ("[run c]", "5:1 the job `c` has no commands"),
        ("[run two words]\n:", "5:1 a job's name is one word"),
        ("[run 12]\n:", "5:1 a job's name is one word"),
        ("[job]\ncpus = many", "6:8 expected a whole number"),
        ("[job b]\ncpus = 1\n[job b]\ncpus = 2", "8:1 `cpus` is set twice; first on line 6"),
        ("[send b]\nsrc", "5:1 `[send]` takes no name"),
        ("[run b] cpus=4", "5:9 a job's settings go under `[job b]`"),
        ("[job b] cpus=4", "5:9 a title stands alone"),
        (
            "[fetch a]\nx\n[fetch b]\n*\n[job]\nafter = a, b\n[run]\n:",
            "7:1 `a` and `b` may run side",
        ),
        ("[build] host=big", "5:9 `host=` goes only after"),
        ("[job] host=", "5:7 `host=` needs a host's name"),
        ("[job] host=big\ncpus = many", "6:8 expected a whole number"),
        ("[env a] host=big\nmy-var = 1", "6:1 `my-var` cannot name"),
        ("[remote] host=big", "5:15 this section has no settings"),
        ("[remote] host=big\nhost = b", "6:8 this section is for when the host is chosen"),
        ("[sweep a]\nn = 1\n[job b]\nafter = a\nsnapshot = no", "9:1 `a` has a snapshot"),
    ],
)
def test_mistakes(mistakes, text, expected):
    (found,) = mistakes(f"[run a]\n:\n[run b]\n:\n{text}")
    assert found.startswith(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[run c]\n:\n[step post]\n:", "`rvce run c` does not run it"),
        (
            "[fetch]\nx\n[job]\nsnapshot = yes\n[job c]\nafter = a, b\n[run c]\n:",
            "the other's files",
        ),
    ],
)
def test_warnings(chosen, text, words):
    (warning,) = chosen(f"[run a]\n:\n[run b]\n:\n{text}").warnings
    assert words in warning


def test_a_chain_warns_of_an_environment_that_its_build_would_not_see(chosen):
    text = "[build]\nmake\n[run a]\n:\n[run b]\n:\n[job b]\nafter = a\n[env b]\nCFLAGS = -g\nX = 1"
    (warning,) = chosen(text).warnings
    assert "10: a chain is built once" in warning and "`CFLAGS`" in warning


HOSTS = """
[job] host=*.example.org, big
queue = long
[job]
queue = short
cpus = 2
[job x]
cpus = 4
[job x] host=big
cpus = 64
[setup] host=big
module load mpi
[setup]
plain
[remote]
host = small
dir = here
[remote] host=big
dir = /scratch/w
backend = slurm
[run x]
:
"""


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        (None, ("short", 4, "plain", "here", None)),
        ("me@login.Example.org:2222", ("long", 4, "plain", "here", None)),
        ("big", ("long", 64, "plain\nmodule load mpi", "/scratch/w", "slurm")),
    ],
)
def test_a_section_for_a_host_applies_only_there_and_wins(chosen, host, expected):
    description = chosen(HOSTS, "x", host)
    job = description.job
    assert (
        job.queue,
        job.resources.cpus,
        job.setup,
        description.remote.dir,
        job.backend,
    ) == expected


def test_one_hosts_sections_are_not_lent_to_another_or_to_a_rehearsal(chosen):
    text = HOSTS.replace("host = small", "host = big")
    other = chosen(text, "x", "small")
    assert (other.remote.dir, other.job.backend, other.job.setup) == ("here", None, "plain")
    assert load.rehearsed(chosen(text, "x")).job.setup == "plain"
    assert chosen("[env] host=*\nA = 1").job.env == {}


def test_defaults_by_host_are_the_weakest_and_the_option_the_strongest(chosen, config):
    config(
        "defaults: {job: {account: any, time: 1:30:00, project: all}}\n"
        "big:\n  backend: slurm\n  job:\n    account: abc\n    queue: q\n    extra: [-C, a b]\n"
    )
    job = chosen("[job]\nqueue = own\ncpus = 2\n[run]\n:", host="big", given=["CPUS=8"]).job
    assert (job.account, job.project, job.queue, job.extra) == ("abc", "all", "own", ("-C", "a b"))
    assert (job.resources.time, job.resources.cpus) == (5400, 8)
    assert chosen("[run]\n:", given=["account="]).job.account is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("big: {job: {cpus: x}}", "1:19: expected a whole number"),
        ("big: {job: {after: 3}}", "1:13: unknown key `after`"),
        ("big: {account: abc}", "1:7: indent `account` under `job:`"),
        ("local: {job: {checkpoint: USR1 2h}}", "1:27: this would be before the start"),
    ],
)
def test_a_mistake_in_the_defaults_names_its_own_file(chosen, config, text, expected):
    config(text)
    with pytest.raises(MistakesError, match=f"config.yaml:{expected}"):
        chosen("[job]\ntime = 1h")


def test_the_option_is_for_every_job_unless_it_names_one(chosen):
    text = "[run a]\n:\n[run b]\n:\n[job b]\nafter = a, 3"
    jobs = chosen(text, given=["b.cpus=8", "cpus=2", "b.after=4"])._jobs
    assert (jobs["a"].resources.cpus, jobs["b"].resources.cpus) == (2, 8)
    assert (jobs["b"].after, list(jobs["b"].waits)) == (("4",), ["a"])


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ("cpus", UsageError, "--job takes KEY=VALUE"),
        ("cores=2", UsageError, "did you mean `cpus`"),
        ("c.cpus=2", UsageError, "unknown job `c`"),
        ("time=30", MistakesError, "--job:1:6: `30` is ambiguous"),
    ],
)
def test_a_mistake_in_the_option(chosen, given, error, words):
    with pytest.raises(error, match=words):
        chosen("[run a]\n:", given=[given])


@pytest.mark.parametrize(
    ("plain", "own", "meant"),
    [
        ("~/bin:$P", "x:$P", "x:/h/bin:p"),
        ("$HOME", "${P}_2", "/h_2"),
        ("a", "${P:-b}:c", "a:c"),
        ('""', "${P:-b}:c", "b:c"),
    ],
)
def test_the_weaker_value_means_what_it_meant_alone(chosen, plain, own, meant):
    env = chosen(f"[env]\nP = {plain}\n[env x]\nP = {own}\n[run x]\n:", "x").job.env
    assert login.expand(env["P"], {"HOME": "/h", "P": "p"}) == meant


def test_values_may_build_on_each_other_at_length_but_not_without_bound(chosen):
    plain = "".join(f"V{n} = 1\n" for n in range(1500))
    own = "".join(f"V{n} = ${{V{n + 1}:-}}\n" for n in range(1500))
    assert next(iter(chosen(f"[env]\n{plain}[env x]\n{own}[run x]\n:", "x").job.env)) == "V1499"
    doubling = "".join(f"[env] host=local, h{n}\nA = $A$A\n" for n in range(40))
    with pytest.raises(MistakesError, match="too long"):
        chosen(doubling)


def test_set_need_not_pick_a_row_of_a_sweep_that_is_not_run(folder):
    (folder / "t.csv").write_text("lr\n1\n2\n")
    text = "[params]\nlr = 0\n[run]\n:\n[sweep grid]\nfrom = t.csv\n[run grid]\n:\n"
    text += "[job best]\nafter = grid\n[run best]\n:\n"
    assert load.load_text(text, folder, overrides={"lr": "7"}).job.params == {"lr": "7"}
    for job in ("grid", "Best"):
        with pytest.raises(MistakesError, match="no row has the values"):
            load.load_text(text, folder, overrides={"lr": "7"}, choice=Choice(job))


def test_the_plain_sweeps_table_is_read_once_for_all_jobs(chosen, folder, monkeypatch):
    (folder / "t.csv").write_text("n\n1\n2\n")
    reads, read = [], tables.read
    monkeypatch.setattr(tables, "read", lambda *given: reads.append(given) or read(*given))
    job = chosen("[sweep]\nfrom = t.csv\n[run a]\n:\n[run b]\n:", "b").job
    assert (job.tasks.count(), len(reads)) == (2, 1)
