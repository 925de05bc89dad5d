"""Whatever a file holds, reading it gives a description or a DescriptionError."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from rvce.core.errors import DescriptionError
from rvce.core.model.spec import JobSpec
from rvce.core.storage import records
from rvce.desc import document, job, load, remote, syntax
from rvce.desc.compose import compose, pattern

PIECES = [
    *"\n\n\n  \t\r#;=:\"'[]!*,%-\\(){}$~.01a\xa0\x0c\x85\ufeffé²",
    *("->", "a/", "${a}", "<<E", "E", "src", "compress=no", "after=", "cpus=", "1h", "2G", " in "),
    *("yes", "1-3", "9" * 20, "- ", "&a ", "*a", "<<: ", "---"),
]
odd = st.text(st.characters(codec="utf-8", exclude_characters="/"), max_size=2)
scraps = st.lists(st.sampled_from(PIECES) | odd, max_size=8).map("".join)
NAMED = [f"{kind} a" for kind in ("step", "run", "run", "job", "env", "sweep", "fetch", "metrics")]
names = st.sampled_from([*syntax.SECTIONS, *NAMED, "x"])
titles = st.builds("[{}]{}".format, names, st.sampled_from([*[""] * 5, " host=local", " host=b"]))
keys = st.sampled_from([*job.PARSERS, *remote.PARSERS, "a", "from", "interval"])
entries = st.lists(st.builds("{} = {}".format, keys, scraps) | scraps, max_size=3).map("\n".join)
texts = st.lists(st.builds("{}\n{}".format, titles, entries), max_size=4).map("\n".join)


def attempt(path):
    try:
        description = load.load(path)
    except DescriptionError as error:
        assert str(error).replace("\n", "").isprintable()
    else:
        assert records.loads(JobSpec, records.dumps(description.job)) == description.job
        assert json.dumps(document.to_json(description))


@settings(max_examples=600)
@given(content=texts.map(str.encode) | st.binary(max_size=40))
def test_descriptions(folder, content):
    (folder / "job.desc").write_bytes(content)
    attempt(folder / "job.desc")


@settings(max_examples=300)
@given(name=st.sampled_from(["t.csv", "t.yaml", "t.json"]), parts=st.lists(scraps, max_size=4))
def test_tables_and_config(folder, home, name, parts):
    (home / ".config/rvce").mkdir(parents=True, exist_ok=True)
    (folder / "job.desc").write_text(f"[sweep]\nfrom = {name}")
    for path in (folder / name, home / ".config/rvce/config.yaml"):
        path.write_text("\n".join(parts))
    attempt(folder / "job.desc")


@given(text=scraps.filter(lambda text: text and not set(text) & set("\r\n\0\x1a")))
def test_any_value_can_be_written(read, text):
    description = read(compose({"env": {"A": text}, "ignore": [pattern(text)], "run": "x"}))
    assert (description.job.env, description.ignore) == ({"A": text}, (text,))
