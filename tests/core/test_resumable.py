import pytest

from rvce.client.remote.spool import Spool
from rvce.core.model.status import Cursor
from rvce.core.wire import resumable


@pytest.mark.parametrize(
    ("to", "said"),
    [
        (Cursor("a", 15), ("", None)),
        (Cursor("a", 99), ("", 99)),
        (Cursor("b", 5), ("b", None)),
        (Cursor("b", 15), ("b", 15)),
    ],
)
def test_a_piece_says_where_it_belongs_only_when_it_does_not_follow_on(to, said):
    held = Cursor("a", 10)
    assert resumable.locate(held, 5, to) == said
    assert resumable.advance(held, 5, *said) == to


def test_what_is_held_of_another_log_counts_for_nothing():
    assert resumable.resume_at(Cursor("a", 10), "a") == 10
    assert resumable.resume_at(Cursor("a", 10), "b") == 0


def test_a_piece_lost_in_a_cut_is_sent_again_and_its_late_copy_does_no_harm(tmp_path):
    spool, path = Spool(), tmp_path / "input"
    assert resumable.stored(path) == 0
    spool.append(b"abcdef")
    resumable.store(path, *spool.take(2))
    late = spool.take(3)
    spool.append(b"gh")
    spool.sent = resumable.stored(path)
    while spool.unsent:
        resumable.store(path, *spool.take(4))
    resumable.store(path, *late)
    assert path.read_bytes() == b"abcdefgh"
