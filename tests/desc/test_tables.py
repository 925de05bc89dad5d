"""A sweep's table gives the same rows however it was saved, or an error that names the cause."""

import pytest

COLUMNS = ("version", "id", "place")
ROWS = (("3.10", "007", "no"), ("1e3", "1:30:00", "Zürich, CH"))
CSV = 'version,id,place\n3.10,007,no\n1e3,1:30:00,"Zürich, CH"\n'
SEMICOLONS = "version;id;place\n3.10;007;no\n1e3;1:30:00;Zürich, CH\n"
YAML = "- {version: 3.10, id: 007, place: no}\n- version: 1e3\n  id: 1:30:00\n  place: Zürich, CH\n"
FIRST = '{"version": 3.10, "id": "007", "place": "no"}'
SECOND = '{"place": "Z\\u00fcrich, CH", "version": 1e3, "id": "1:30:00"}'


@pytest.fixture
def sweep(folder):
    def write(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return f"[sweep]\nfrom = {name}\n"

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CSV),
        ("t.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("t.csv", SEMICOLONS.encode("cp1252")),
        ("t.csv", "sep=;\n" + SEMICOLONS),
        ("t.txt", SEMICOLONS.replace(";", "\t").encode("utf-16")),
        ("t.tsv", SEMICOLONS.replace(";", "\t")),
        ("t.csv", "My sweep\n" + CSV),
        ("t.csv", "Tool,Input,\n" + CSV),
        ("t.csv", "My sweep, June;;\n;;\n" + SEMICOLONS + ";;\n;;\n"),
        ("t.csv", "Report\nDate:,June\n\n" + CSV),
        ("t.csv", "# a, b, c\n" + CSV + "# the end\n"),
        ("t.csv", CSV.replace("\n", "\n\n")),
        ("t.csv", CSV.replace("\n", ",,\n")),
        ("t.csv", "".join(f",{line}\n" for line in CSV.splitlines())),
        ("t.csv", ',version,id,place\n0,3.10,007,no\n1,1e3,1:30:00,"Zürich, CH"'),
        ("t.csv", 'version, id , place\n3.10, ="007", no\n"1e3" , 1:30:00, "Zürich, CH" '),
        ("t.csv", CSV.replace("no\n", "no\nversion,id,place\n")),
        ("t.yaml", YAML),
        ("t.yml", "---\nruns:\n" + YAML + "...\n"),
        ("t.json", f"[\n\t{FIRST},\n\t{SECOND}\n]".encode("utf-16")),
        ("t.json", f'{{"name": "x", "rows": [{FIRST}, {SECOND}]}}'),
        ("t.jsonl", f"{FIRST}\n{SECOND}\n"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_however_it_was_saved(read, sweep, name, content):
    description = read(sweep(name, content))
    assert (description.job.tasks.columns, description.job.tasks.rows) == (COLUMNS, ROWS)


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        ("n\n1\n2\n", ("n",), (("1",), ("2",))),
        ("mode\nfast\nslow\n", ("mode",), (("fast",), ("slow",))),
        ("My modes\n\nmode\nfast\n", ("mode",), (("fast",),)),
        ("a;b\n0,5;1,5\n", ("a", "b"), (("0,5", "1,5"),)),
        ('a,b\n" x ","y\nz"\n,2\n', ("a", "b"), ((" x ", "y\nz"), ("", "2"))),
        ("Step size (mm),b\n1,2\n", ("Step_size_mm", "b"), (("1", "2"),)),
        ("a,b\n\nx,y\nz,w\n", ("a", "b"), (("x", "y"), ("z", "w"))),
    ],
)
def test_narrow_and_odd_tables(read, sweep, content, columns, rows):
    tasks = read(sweep("t.csv", content)).job.tasks
    assert (tasks.columns, tasks.rows) == (columns, rows)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("a;b\n0,5;1\n", "t.csv:2: `0,5` reaches the job as typed"),
        ('a,b\n"1,234.5",1\n', "t.csv:2: `1,234.5` reaches the job as typed"),
        ("a b,c\n1,2\n", "t.csv:1: the column `a b` is the variable `a_b`"),
        ("a,b\n1,2\n\nchecked in June,\n", "t.csv:4: this row is run as a task"),
        ("a,b\n[mm],-\n1,2\n3,4\n", "t.csv:2: this row is run as a task; if it gives units"),
        ("Sweep\na,b\n1,2\n", "t.csv:1: this is taken for a title"),
    ],
)
def test_what_could_be_read_two_ways_draws_a_warning(read, sweep, content, warning):
    (found,) = read(sweep("t.csv", content)).warnings
    assert found.startswith(warning)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", "", "no rows"),
        ("t.csv", "a,b\n", "no rows"),
        ("t.csv", "n\n0,5\n1,5\n", "holds the separator in double quotes"),
        ("t.csv", "1,2\n3,4\n", "is the header missing?"),
        ("t.csv", "a,a\n1,2\n", "two columns are named `a`"),
        ("t.csv", "a,b,c\n1,2,3\n1,2\n", "3:1 this row has 2 of the 3 columns"),
        ("t.csv", "a,b\n1,2\n1,2,3\n", "3:1 `3` has no name above it"),
        ("t.csv", 'a,b\n1,"2\n3,4\n', "2:1 a double quote is out of place"),
        ("t.xlsx", b"PK\3\4", "save it as plain text or CSV"),
        ("t.yaml", "- {a: 1, a: 2}", "1:10 `a` is set twice"),
        ("t.yaml", "- a:\xa01\n  b: 2", "1:1 this line has a no-break space"),
        ("t.yaml", "- a: 1\n\tb: 2", "tab"),
        ("t.yaml", "- {a: 1, b: 2}\n- {a: 1}", "2:3 row 2 lacks `b`"),
        ("t.yaml", "- a: [1, 2]", "takes one plain value"),
        ("t.yaml", "a: [1, 2]\nb: [3, 4]", "to try every combination"),
        ("t.yaml", "[" * 50 + "]" * 50, "nested too deeply"),
        ("t.json", '[{"a": 1},\n]', "2:1 JSON allows no comma"),
        ("t.json", '[{"a": 1, "a": 2}]', "set twice"),
        ("t.json", '[{"a": "\\u0000"}]', "no shell variable"),
        ("t.json", "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_mistakes(mistakes, sweep, name, content, expected):
    assert expected in mistakes(sweep(name, content))[0]


def test_aliases_cannot_blow_up(mistakes, sweep):
    levels = "".join(f"- &n{n + 1} [{f'*n{n},' * 9}]\n" for n in range(12))
    assert "too large" in mistakes(sweep("t.yaml", "- &n0 x\n" + levels))[0]


def test_rows_take_defaults_cross_with_axes_and_are_picked_by_set(read, sweep):
    text = sweep("t.yaml", "- &a {a: 1, b: x}\n- {<<: *a, a: 2}\n- {a: 3}")
    text += "seed = 1, 2\n[params]\nb = y"
    tasks = read(text).job.tasks
    assert (tasks.rows, len(tasks.indexes())) == ((("1", "x"), ("2", "x"), ("3", "y")), 6)
    assert read(text, a="2").job.tasks.rows == (("2", "x"),)


def test_a_missing_table_is_one_mistake_among_the_others(mistakes):
    found = mistakes("[sweep]\nfrom = gone.csv\n[job]\ntime = 3\n[fetch]\n${column}.txt")
    assert [line[:3] for line in found] == ["2:8", "4:8"]
