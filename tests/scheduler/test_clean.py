import subprocess
import sys


def test_clean_takes_only_what_nothing_needs(site):
    box = site.box
    site.rvce("run")
    box.describe("[remote]\nhost = local\nbackend = builtin\n[run]\ntouch out\n[fetch]\nout\n")
    site.rvce("run", "--detach")
    site.rvce("wait", 2)
    site.submit("hold = yes")
    old, busy = (box.home / ".rvce/agent" / (digit * 16) for digit in "01")
    cache = box.workspace / ".rvce/cache"
    for folder in (old, busy, cache):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "file").write_text("content")
    agent = subprocess.Popen([sys.executable, "-c", "input()", busy], stdin=subprocess.PIPE)

    def clean(*options):
        return {item["name"] for item in site.json("server", "clean", *options)["removed"]}

    try:
        assert clean("--dry-run") == {str(old), str(cache)}
        assert "would free" in site.rvce("server", "clean", "--dry-run").stderr
        assert clean("--older-than", "0s") == {str(old), str(cache), "1"}
    finally:
        agent.communicate(b"\n")
    assert [folder.exists() for folder in (old, busy, cache)] == [False, True, False]
    site.rvce("logs", 1, code=125)
    site.rvce("fetch", 2)
    assert "2" in clean("--older-than", "0s")
    assert site.job("3")["state"] == "held"
