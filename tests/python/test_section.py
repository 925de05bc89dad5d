"""Reading `[python]` and the files that it names, and what `init` and `check` make of it."""

import pytest

from rvce.client.init import scaffold
from rvce.core.errors import DescriptionError
from rvce.core.model.origin import Git
from rvce.core.python import rounds, variables, versions
from rvce.core.python.recipe import Recipe
from rvce.desc import load
from rvce.desc.python.section import listed, recipe_of
from tests.support.packages import write_wheel

PROJECT = '[project]\nname = "a"\nversion = "1"\n'
PINS = "# für Tests\nnumpy==2.1  # pinned\n\nrich>=13 ; python_version >= '3.9'\n"


@pytest.fixture
def read(tmp_path):
    def read(keys, files=None):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load.load_text(f"[python]\n{keys}\n", tmp_path).job

    return read


@pytest.mark.parametrize(
    "saved",
    [
        PINS.replace("\n", "\r\n").encode("utf-16"),
        PINS.encode("utf-8-sig"),
        PINS.encode("cp1252"),
        PINS.replace("\n", "\r").replace(" ; ", "\u00a0;\t").encode(),
        PINS.replace(" ; ", " \\\n  ; ").rstrip().encode(),
    ],
)
def test_requirements_read_alike_however_they_were_saved(read, saved):
    clean = read("requirements = r.txt", {"r.txt": PINS})
    assert listed(recipe_of(clean)) == ["numpy==2.1", "rich>=13 ; python_version >= '3.9'"]
    assert read("requirements = r.txt", {"r.txt": saved}).python == clean.python


def test_includes_and_local_things(read, tmp_path):
    write_wheel(tmp_path / "w", "own", "1")
    files = {
        "r.txt": "-r more/a.txt\n-e .[t]\nw\\own-1-py3-none-any.whl\n-e git+ssh://h/r#egg=r\n",
        "more/a.txt": "-r ../r.txt\n-cpins.txt\n--find-links=../w\nb \\\n --hash=sha256:00\n",
        "more/pins.txt": "c<2\n",
        "pyproject.toml": PROJECT + "optional-dependencies.t = []\n",
    }
    first = read("requirements = r.txt\npackages = d[x,y]>=1,<2, e", files)
    assert listed(recipe_of(first)) == [
        *('--find-links "w"', "b", "./w/own-1-py3-none-any.whl", "git+ssh://h/r#egg=r"),
        *("d[x,y]>=1,<2", "e", "c<2  # a constraint", "-e .[t]"),
    ]
    write_wheel(tmp_path / "w", "own", "1", {"own.py": "rebuilt"})
    assert read("requirements = r.txt\npackages = d[x,y]>=1,<2, e").python != first.python


def test_only_what_a_project_needs_names_its_recipe(read):
    def name(more):
        return read("project = .", {"pyproject.toml": PROJECT + more}).python

    assert name("") == name("[tool.ruff]\nfix = true") != name('dependencies = ["b"]')


def test_groups_of_the_standard_and_of_poetry(read):
    toml = """
        [dependency-groups]
        test = ["a", {include-group = "More"}]
        more = ["b", {include-group = "test"}]
        [tool.poetry.group.dev.dependencies]
        c = "^0.4.1"
        d = {version = "~1.2", extras = ["x"], python = "<3.11"}
        e = "*"
        f = "2.0"
    """
    assert listed(recipe_of(read("groups = test, dev", {"pyproject.toml": toml}))) == [
        *("a", "b", "c>=0.4.1,<0.5", 'd[x]>=1.2,<1.3 ; python_version < "3.11"', "e", "f==2.0")
    ]


@pytest.mark.parametrize(
    ("keys", "files", "said"),
    [
        ("requirements = r.txt", {}, "there is no file `r.txt`"),
        ("requirements = r", {"r": "a\n-r b"}, "r:2: there is no file `b`"),
        ("requirements = r", {"r": "numpy=1.2=py39_0"}, "r:1: `numpy=1.2=py39_0` is not a req"),
        ("requirements = r", {"r": "-e .."}, "outside the description's folder"),
        ("packages = numpy scipy", {}, "with a comma before"),
        ("requirements = r", {"r": "numpy scipy"}, "with a new line before"),
        ("six==1.16", {}, "`packages = "),
        ("six>=1.16", {}, "`packages = "),
        ("six", {}, "`packages = "),
        ("requirements = six", {}, "`packages = six`"),
        ("requirements = environment.yml", {}, "conda file"),
        ("python = 3.11", {}, "`python3.11`"),
        ("requirements = r", {"r": "b @ file:///c/b_1620240208055/work"}, "--format=freeze"),
        (
            "project = .",
            {"pyproject.toml": PROJECT + 'dependencies=["b"]\n[tool.uv.sources]\nb.workspace=true'},
            "which source of `b`",
        ),
        ("package = numpy", {}, "did you mean `packages`"),
        ("extras = test", {}, "add `project = .`"),
        ("project = .", {}, "no pyproject.toml or setup.py"),
        ("project = .", {"pyproject.toml": "[project"}, "not valid TOML"),
        ("project = .", {"pyproject.toml": PROJECT + "dependencies = 1"}, "a list of strings"),
        ("project = .\nextras = t", {"pyproject.toml": PROJECT}, "no extras"),
        ("groups = tset", {"pyproject.toml": "dependency-groups.test = []"}, "mean `test`"),
    ],
)
def test_mistakes(read, keys, files, said):
    with pytest.raises(DescriptionError) as caught:
        read(keys, files)
    assert said in str(caught.value)


def test_somebody_elses_description_reads_only_its_folder(tmp_path):
    (tmp_path / "private").write_text("words")
    (folder := tmp_path / "project").mkdir()
    (folder / "r.txt").write_text("-r ../private")
    with pytest.raises(DescriptionError, match="outside the project's folder"):
        load.load_text("[python]\nrequirements = r.txt", folder, confined=True)


@pytest.mark.parametrize(
    ("described", "written"),
    [("v1.2-3-gabc1234", "v1.2-3-gabc1234"), ("1abc234", "0.0-1-g1abc234")],
)
def test_a_version_from_git_is_told_as_an_archive_would(tmp_path, described, written):
    git = Git("1abc234" + "0" * 33, describe=described)
    assert not versions.archival(tmp_path, git)
    (tmp_path / "pyproject.toml").write_text('build-system.requires = ["hatch-vcs"]')
    assert versions.archival(tmp_path, git) == f"node: {git.commit}\ndescribe-name: {written}\n"


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"requirements.txt": "a"}, "requirements = requirements.txt\npackages = pytest"),
        (
            {"pyproject.toml": PROJECT + 'optional-dependencies = {dev=["a"], tests=["pytest"]}'},
            "project = .\nextras = tests",
        ),
        (
            {"pyproject.toml": PROJECT + '[tool.poetry.dev-dependencies]\npytest = "^8"'},
            "project = .\ngroups = dev",
        ),
        (
            {"setup.py": "import setuptools\nsetup(extras_require={'test': ['mock']})"},
            "project = .\nextras = test\npackages = pytest",
        ),
        (
            {"pyproject.toml": PROJECT, "requirements/test.txt": "pytest"},
            "project = .\nrequirements = requirements/test.txt",
        ),
        (
            {"pyproject.toml": PROJECT, "tox.ini": "[testenv]\ndeps=\n pytest>7,<10\n py2: mock"},
            "project = .\npackages = pytest>7,<10",
        ),
        (
            {"pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--cov"'},
            "packages = pytest, pytest-cov",
        ),
    ],
)
def test_init_finds_what_the_tests_need(tmp_path, files, keys):
    for name, text in (files | {"tests/test_a.py": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    scaffold.write_description(tmp_path / "job.desc")
    description = load.load(tmp_path / "job.desc")
    assert f"[python]\n{keys}\n#" in description.text
    assert description.job.run == "python3 -m pytest"


def test_check_and_a_dry_run_show_it(box):
    box.write("pyproject.toml", PROJECT + "[build-system]\nrequires = []")
    box.write("r.txt", "-i https://me:hunter2@example.org/\nlib==1")
    box.describe("[python]\nproject = .\nrequirements = r.txt\n[run]\ntrue")
    checked = box.json("check")
    assert checked["warnings"] == ["[python] needs pyproject.toml; add it to [send]"]
    assert checked["python"]["requirements"] == ["r.txt"]
    shown = "-i https://me:***@example.org/\nlib==1\n-e ."
    assert (
        checked["python"]["installs"]
        == box.json("run", "--dry-run")["plan"]["scripts"]["python"]
        == shown
    )


def named(name, more=""):
    return f'[project]\nname = "{name}"\nversion = "1"\n{more}\n'


@pytest.mark.parametrize(
    ("toml", "installs"),
    [
        ('dependencies = ["B"]\n[tool.uv.sources]\nb = {path = "libs/b"}', ["-e ./libs/b"]),
        ('optional-dependencies.x = ["b"]\n[tool.uv.sources]\nb = {path = "libs/b"}', []),
        (
            'dependencies = ["b"]\n[tool.uv]\nworkspace.members = ["libs/*"]\n'
            "sources.b.workspace = true",
            ["-e ./libs/b"],
        ),
        (
            'dependencies = ["b"]\n[tool.uv.sources]\nb = {git = "https://h/b", tag = "v1"}',
            ["b @ git+https://h/b@v1"],
        ),
        ('[tool.poetry]\npackage-mode = false\ndependencies.b.path = "libs/b"', ["-e ./libs/b"]),
    ],
)
def test_a_dependency_with_a_source_of_its_own_is_not_the_indexs(read, toml, installs):
    files = {"pyproject.toml": PROJECT + toml, "libs/b/pyproject.toml": named("b")}
    recipe = recipe_of(read("project = .", files))
    assert [line for line in listed(recipe) if line != "-e ."] == installs
    assert "libs" not in recipe.projects[0].metadata


def test_a_back_ends_path_to_a_local_project_becomes_its_name():
    needs = ("Requires-Dist: B[x] @ file:///w/libs/b ; os_name == 'posix'", "Requires-Dist: c @ /c")
    stubs = [rounds.Stub("a", "1", needs, ()), rounds.Stub("b", "1", (), ())]
    first, _ = rounds.together(stubs, Recipe())
    assert first.needs == ("Requires-Dist: B[x] ; os_name == 'posix'", needs[1])


def test_a_source_that_is_an_index_is_warned_of(tmp_path):
    uv = '[tool.uv]\nsources.b.index = "own"\nindex = [{name = "own", url = "https://h/cpu"}]'
    (tmp_path / "pyproject.toml").write_text(named("a", f'dependencies = ["b"]\n{uv}'))
    warnings = load.load_text("[python]\nproject = .\n[run]\ntrue", tmp_path).warnings
    assert "--extra-index-url https://h/cpu" in warnings[0]


def test_a_credential_is_no_part_of_an_environment(read):
    text = "-i https://${ME}:${PW}@h/${TOKEN}/${CUDA}\n-f ${LINKS}\n-f https://abc@h/\nb==${V}"
    recipe = recipe_of(read("requirements = r.txt", {"r.txt": text}))
    env = dict.fromkeys(("ME", "PW", "TOKEN", "CUDA", "V"), "1") | {"LINKS": "https://a:b@h/"}
    assert variables.values(recipe, env) == {"CUDA": "1", "LINKS": "https://h/", "V": "1"}
    assert "-f https://***@h/" in listed(recipe)


@pytest.mark.parametrize("job", ["one", "two"])
def test_a_chain_with_two_paths_is_warned_of(tmp_path, job):
    text = "[python]\npackages = b\n[run one]\ntrue\n[job two]\nafter = one\n[run two]\ntrue\n"
    (warning,) = load.load_text(f"{text}[env {job}]\nPATH = /usr/bin:$PATH", tmp_path).warnings
    assert "another `PATH`" in warning


def test_init_puts_a_tested_project_before_a_makefile_below(tmp_path):
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/Makefile").write_text("default: ms.pdf\nms.pdf:\n\tpdflatex ms\n")
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "test_a.py").touch()
    scaffold.write_description(tmp_path / "job.desc")
    description = load.load(tmp_path / "job.desc")
    assert (description.job.build, description.job.run) == ("", "python3 -m pytest")
    assert "*.cpython-*.so" in description.ignore
