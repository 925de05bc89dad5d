"""However a description is typed or saved, it means the same, or the error says where."""

import dataclasses
import subprocess
import sys
import textwrap

import pytest

from rvce.core import limits
from rvce.core.errors import DescriptionError
from rvce.core.model.spec import PathRule
from rvce.desc import load

CLEAN = """\
[remote]
host = me@login.example.org:2222
keep-link = 5m

[send]
src
data/mesh v2.bin -> input/mesh.bin compress=no

[env]
PLACE = Zürich

[job]
ranks = 8
retry-delay = 90s
retries = 1

[run]
if [ -f x ]; then
  cat <<EOF
[fetch]
EOF
fi

[fetch]
*.log optional=yes
"""


def meaning(description):
    return dataclasses.replace(description, text="")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.encode("cp1252") + b"\x1a",
        lambda text: text.rstrip().encode(),
        lambda text: textwrap.indent(text, "    ").encode(),
        lambda text: textwrap.indent(text, "\t").encode(),
        lambda text: text.replace(" = ", ": ").replace("compress=", "compress: ").encode(),
        lambda text: text.replace(" = ", "=").replace(" -> ", "->").encode(),
        lambda text: text.replace(" = ", "\xa0=\xa0").replace("=no", " = OFF").encode(),
        lambda text: text.replace("keep-link", "Keep_Link").replace("[job]", "[ JOB ]").encode(),
        lambda text: ("; top\n" + text.replace("ranks = 8", "# a\n ; b\nranks = 8 # c")).encode(),
        lambda text: text.replace("[run]", "[Run]  # c").replace("src\n", "./src/ # c\n").encode(),
        lambda text: text.replace("data/mesh v2.bin", 'data/"mesh v2.bin"').encode(),
        lambda text: (text.replace("ranks = 8\n", "") + "[job]\nranks = 8\n").encode(),
    ],
)
def test_spellings_change_nothing(folder, read, save):
    (folder / "job.desc").write_bytes(save(CLEAN))
    assert meaning(load.load(folder / "job.desc")) == meaning(read(CLEAN))


@pytest.mark.parametrize(
    "script",
    [
        "[ -f x ]\n[[ -d y ]] && z\n[ $a ]\n[ step = 1 ]",
        "echo a # kept\n# kept too\n\n\necho '${b}'  ",
        "cat <<EOF\n[job]\n[nonsense]\n; text\nEOF",
        "cat <<-'END' >a\n\t[job]\nEND",
        'cat <<A <<"B C"\n[job]\nA\n[send]\nB C',
        "cat << \\E\n[job]\n  E\n[env]\nE",
        'x="$(cat <<EOF\n[job]\nit\'s\nEOF\n)"',
        "python3 -c '\nx = 1 << n\n[x]\n'",
        "case $a in\n  b) c\n  ;;\nesac",
        "true \\\n  ; false",
    ],
)
def test_a_script_is_passed_on_as_typed(read, script):
    job = read(f"[run]\n{script}\n\n[fetch]\nout").job
    assert (job.run, job.fetch) == (script, (PathRule("out"),))
    assert subprocess.run(["bash", "-n", "-c", job.run], check=False).returncode == 0


@pytest.mark.parametrize(
    "line",
    [
        *("echo $((1 << n))", "(( x = (1 + 2) << n ))", "echo 'a <<b'", 'echo "a <<b"'),
        *("# cat <<EOF", "true # it's <<EOF", "cat <<<word", "echo \\<<file", "echo $'\\' <<b'"),
    ],
)
def test_what_only_looks_like_a_here_document_hides_no_title(read, line):
    assert read(f"[run]\n{line}\n[fetch]\nout").job.fetch == (PathRule("out"),)


def test_what_cannot_be_seen_in_a_script_draws_a_warning(read):
    first, second = read("[run]\nsolve \\ \n  --fast\nmake\xa0all").warnings
    assert first.startswith("job.desc:2: spaces follow this `\\`")
    assert second.startswith("job.desc:4: this line has a no-break space")


def test_an_open_quote_draws_a_warning_and_hides_no_section(read):
    description = read("[run]\necho it's done\n[fetch]\nout")
    assert description.warnings == ("job.desc:1: a quote in this script is never closed",)
    assert description.job.fetch == (PathRule("out"),)


def test_repeated_shell_sections_continue(read):
    job = read("[build]\n  a\n[run]\nb\n[build]\nc\n[step x]\nd\n[step X] cpus=1\ne").job
    assert (job.build, job.steps[0].script, job.steps[0].cpus) == ("a\nc", "d\ne", 1)


def test_brackets_in_a_pattern_are_no_title(read):
    patterns = ("[Bb]uild/", "[run].log", "!keep#1", "[abc]")
    assert read('[ignore]\n[Bb]uild/\n[run].log\n!keep#1 # c\n"[abc]"').ignore == patterns


def test_values_keep_what_is_not_a_comment(read):
    env = read(
        '[env]\nA = a#b\nB = "x # y"\nC =\nD = # c\nE=#f\nF = a;b = c:d\nexport G = 1'
    ).job.env
    assert env == {
        "A": "a#b",
        "B": "x # y",
        "C": "",
        "D": "",
        "E": "#f",
        "F": "a;b = c:d",
        "G": "1",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("host = x", "1:1 this line is under no title"),
        ("[run]\nx\n  [fecth]\nout", "3:3 unknown section `fecth`; did you mean `fetch`?"),
        ("[stpe a] cpus=1\nx", "1:1 unknown section `stpe`; did you mean `step`?"),
        ("[send\nsrc", "1:1 this title lacks its `]`"),
        ("[run] make", "1:7 a title stands alone"),
        ("[build fast]\nx", "1:1 `[build]` takes no name"),
        ("[job]\ncpus 4", "2:1 expected `name = value`"),
        ("[job]\ncpus =", "2:5 `cpus` has no value"),
        ("[job]\ncpus = 1\n[JOB]\nCPUS = 1", "4:1 `cpus` is set twice; first on line 2"),
        ("[env]\nA = 1\nA = 2", "3:1 `A` is set twice"),
        ("[env]\nmy-var = 1", "2:1 `my-var` cannot name a shell variable"),
        ("[run]\ncat <<EOF\n[fetch]\nout", "2:5 this here-document never ends"),
        ("[run]\nx\n; results\n[fetch]\nout", "3:1 a comment in a shell section starts with `#`"),
        ("[step a] fast\nx", "1:10 only options"),
        ("[send]\n-> x", "2:1 expected `PATH`"),
    ],
)
def test_syntax_mistakes(mistakes, text, expected):
    (found,) = mistakes(text)
    assert found.startswith(expected)


def test_every_mistake_comes_at_once_with_its_line_shown(read):
    with pytest.raises(DescriptionError) as caught:
        read("[send]\n\tscr\n[job]\nmemroy = 4G\ntime = 30\n[remote]\nbackend = \x1bslurm")
    assert str(caught.value) == textwrap.dedent("""\
        4 mistakes:
        job.desc:2:2: `scr` matches nothing; did you mean `src`?
             scr
             ^
        job.desc:4:1: unknown key `memroy` in [job]; did you mean `memory`?
            memroy = 4G
            ^
        job.desc:5:8: `30` is ambiguous: give a unit, such as `30s`, `30m` or `30h`
            time = 30
                   ^
        job.desc:7:11: unknown back end `\\x1bslurm`; did you mean `slurm`?
            backend = \\x1bslurm
                      ^""")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{\\rtf1\\ansi [run]", "rich text"),
        (b"```ini\n[run]\n```", "remove the ``` lines"),
        (b"PK\3\4", "Office or zip"),
        (b"[run]\ntrue\0 and much more after it", "2: a NUL byte"),
        ("[run]\necho ü\n".encode() + b"echo \xfc\n", "3: this is not UTF-8"),
        (b"#" * (limits.DESCRIPTION_BYTES + 1), "over the limit of 1.0 MiB"),
    ],
    ids=range(6),
)
def test_files_that_are_no_description(folder, content, cause):
    (folder / "job.desc").write_bytes(content)
    with pytest.raises(DescriptionError, match=cause):
        load.load(folder / "job.desc")


def test_a_missing_file_names_the_way_on(folder):
    with pytest.raises(DescriptionError, match="rvce init"):
        load.load(folder / "job.desc")
    (folder / "job.desc.txt").touch()
    with pytest.raises(DescriptionError, match=r"did you mean `job\.desc\.txt`"):
        load.load(folder / "job.desc")


def test_an_unchanged_description_is_read_without_lark(folder):
    def load_afresh():
        code = (
            "import sys, pathlib; from rvce.desc.load import load; "
            "print(load(pathlib.Path('job.desc')).job.run, {'lark', 'yaml'} & set(sys.modules))"
        )
        return subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).strip()

    (folder / ".rvce").mkdir()
    (folder / "job.desc").write_text("[run]\none")
    assert [load_afresh(), load_afresh()] == ["one {'lark'}", "one set()"]
    (folder / "job.desc").write_text("[run]\ntwo")
    assert load_afresh() == "two {'lark'}"
    (folder / ".rvce/job.desc.outline").write_bytes(b"damaged")
    assert load_afresh() == "two {'lark'}"
