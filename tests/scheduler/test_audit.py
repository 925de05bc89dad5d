import dataclasses
import threading

import pytest

from rvce.core.messages.reports import ReadAudit
from rvce.core.model.audit import AuditEntry
from rvce.core.secrets import mask_text, mask_values
from rvce.core.storage import journal
from rvce_server.jobs.manage import audit_chain
from rvce_server.store import audit


@pytest.fixture
def log(tmp_path):
    for number in range(1, 6):
        audit.record(tmp_path, "submit", str(number))
    assert audit_chain.verify(tmp_path).problems == ()
    return tmp_path / "audit" / "log.000000"


def problems(log):
    return "; ".join(audit_chain.verify(log.parents[1]).problems)


@pytest.mark.parametrize(
    ("edit", "found"),
    [
        (lambda e: [*e[:2], dataclasses.replace(e[2], actor="eve"), *e[3:]], "entry 3, or"),
        (lambda e: e[:1] + e[3:], "entries 2 to 3 are missing"),
        (lambda e: e[1:], "entry 1 is missing"),
        (lambda e: e[:-1], "entry 5 is missing"),
        (lambda e: [], "entries 1 to 5 are missing"),
        (lambda e: [*e[:3], e[2], *e[3:]], "entry 3 is repeated"),
    ],
)
def test_an_edit_is_found_even_after_more_has_been_written(log, edit, found):
    journal.rewrite(log, *edit(journal.read(log, [AuditEntry])))
    assert found in problems(log)
    audit.record(log.parents[1], "submit", "6")
    assert found in problems(log)


def test_a_rebuilt_chain_is_found_by_a_digest_kept_elsewhere(log):
    home = log.parents[1]
    kept = audit_chain.verify(home).digest
    audit.record(home, "submit", "6")
    assert audit_chain.verify(home, kept).problems == ()
    entries = journal.read(log, [AuditEntry])
    log.unlink()
    (log.parent / "head").unlink()
    audit.append(home, entries[1:])
    assert audit_chain.verify(home).problems == ()
    assert "rewritten or cut" in audit_chain.verify(home, kept).problems[0]


def test_a_crash_in_mid_write_is_no_edit(log):
    head = (log.parent / "head").read_bytes()
    audit.record(log.parents[1], "submit", "6")
    (log.parent / "head").write_bytes(head)
    log.write_bytes(log.read_bytes() + b'0badc0de audit 0 {"at":1')
    audit.record(log.parents[1], "submit", "7")
    check = audit_chain.verify(log.parents[1])
    assert (check.entries, check.problems) == (7, ())


def test_rival_writers_make_one_chain_across_segments(tmp_path):
    audit.append(tmp_path, [audit.entry("schedule", f"1_{n}") for n in range(9990)])

    def write():
        for _ in range(5):
            audit.record(tmp_path, "cancel", "12", actor="ci (ann)")

    writers = [threading.Thread(target=write) for _ in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    check = audit_chain.verify(tmp_path)
    assert (check.entries, check.problems) == (10_010, ())
    page = audit_chain.read(tmp_path, ReadAudit(3, before=10_002, actor="ann"))
    assert [entry.number for entry in page] == [9999, 10_000, 10_001]
    assert [e.subject for e in audit_chain.read(tmp_path, ReadAudit(1, subject="1"))] == ["1_9989"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("run API_TOKEN=abc x=1", "run API_TOKEN=*** x=1"),
        ("export db_password='a b'; ls", "export db_password=***; ls"),
        ("[env]\nSECRET = two words\nN = 4", "[env]\nSECRET = ***\nN = 4"),
        ("login --api-key abc --user ann", "login --api-key *** --user ann"),
        ('{"accessToken": "abc", "n": 1}', '{"accessToken": ***, "n": 1}'),
        ("curl -H Authorization: Bearer abc x", "curl -H Authorization: *** x"),
        ("postgres://ann:abc@db/x", "postgres://ann:***@db/x"),
        ("KEYWORD=a BYPASS=b max_tokens=9 author=c", "KEYWORD=a BYPASS=b max_tokens=9 author=c"),
    ],
)
def test_masking(text, shown):
    assert mask_text(text) == shown


def test_masking_by_name():
    values = {"AWS_ACCESS_KEY_ID": "a", "PGPASSWORD": "b", "N": "4"}
    assert mask_values(values) == {"AWS_ACCESS_KEY_ID": "***", "PGPASSWORD": "***", "N": "4"}


def test_the_command_shows_who_did_what_and_finds_an_edit(site):
    site.rvce("wait", site.submit("name = first"))
    site.submit("hold = yes")
    site.rvce("cancel", 2, "--reason", "leaked TOKEN=hunter2 \x1b[2J")
    shown = site.rvce("audit").stdout
    assert "leaked TOKEN=*** \\x1b[2J" in shown and "submit" in shown
    assert [entry["action"] for entry in site.json("audit", 2)] == ["submit", "cancel"]
    site.rvce("server", "stop")
    assert [e["subject"] for e in site.json("audit", "--user", "scheduler")] == ["1"]
    assert site.json("audit", "--verify")["intact"]
    log = site.box.home / ".rvce/audit/log.000000"
    assert b"hunter2" not in log.read_bytes()
    log.write_bytes(log.read_bytes().replace(b"first", b"other"))
    assert "entry 1 is missing or changed" in site.rvce("audit", "--verify", code=125).stderr
