"""However a file is encoded, it gives the text that was typed, or an error that names the line."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from rvce.core.errors import DescriptionError
from rvce.desc.decode import decode

FILE = Path("file")
ASCII = ["a", "mesh", "1e-3", "*.o", "${n}", "a+b", "50%", "#" * 30, "coding: cp1252"]
WESTERN = [*ASCII, "é", "Zürich", "Größe", "µm", "20°C", "€5", "“q”", "½", "ÉTÉ"]
ANY = [*WESTERN, "東京", "한국어", "Москва", "שלום", "∆t", "→", "✓", "🚀", "👍🏽"]
SHAPES = [("[run]", "echo {} {}"), ("n", "{}"), ("a;b", "{};{}"), ("rows:", "- {}: {}")]


def texts(words):
    """Descriptions, tables and YAML. Most are short, which gives statistics the least to go on."""
    rng = random.Random(1)
    for _ in range(300):
        head, row = rng.choice(SHAPES)
        few = rng.sample(words, 3)
        rows = [row.format(*rng.choices(few, k=2)) for _ in range(rng.choice([1, 1, 2, 5, 400]))]
        yield "\n".join([head, *rows]) + rng.choice(["", "\n"])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode(encoding, bom, newline):
    for text in ("", *texts(ASCII), *texts(ANY)):
        assert decode((bom + text.replace("\n", newline)).encode(encoding), FILE) == text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_windows_1252(newline):
    for text in texts(WESTERN):
        assert decode(text.replace("\n", newline).encode("cp1252"), FILE) == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("n\nü\n".encode() + b"\xfc", "3: this is not UTF-8"),
        ("n\n".encode("utf-8-sig") + b"\xfc", "2: this is not UTF-8"),
        ("n\na\nb".encode("utf-16")[:-1], "3: this is not UTF-16"),
        (b"n\n\x81", "2: this is not UTF-8"),
        ("東京\nn\n1".encode("utf-16-le"), "NUL byte"),
    ],
)
def test_what_would_be_garbled_is_refused(data, message):
    with pytest.raises(DescriptionError, match=message):
        decode(data, FILE)


def test_an_unchanged_description_is_not_decoded_again(folder):
    code = (
        "import sys, pathlib; from rvce.desc.load import load; "
        "print(ascii(load(pathlib.Path('job.desc')).job.run), 'charset_normalizer' in sys.modules)"
    )
    (folder / ".rvce").mkdir()
    (folder / "job.desc").write_bytes(b"[run]\r\ncaf\xe9\r\n")
    for decoded in (True, False):
        said = subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)
        assert said == f"'caf\\xe9' {decoded}\n"
