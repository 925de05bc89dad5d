import pytest

from rvce.desc import load
from rvce.desc.mistakes import MistakesError


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test reads the real config.yaml."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


@pytest.fixture
def folder(tmp_path):
    project = tmp_path / "heat"
    for name in ("src/main.c", "Makefile", "data/mesh v2.bin", "data/a.bin", "data/b.bin"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(name)
    return project


@pytest.fixture
def read(folder):
    return lambda text, **overrides: load.load_text(text, folder, overrides=overrides)


@pytest.fixture
def mistakes(read):
    """Each mistake in a description, as `line:column message`."""

    def find(text, **overrides):
        with pytest.raises(MistakesError) as caught:
            read(text, **overrides)
        return [f"{each.line}:{each.column} {each.message}" for each in caught.value.mistakes]

    return find
