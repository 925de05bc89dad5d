import re
from pathlib import Path

import pytest

from rvce.core.errors import DescriptionError
from rvce.core.model.queues import Capacity, Queue, QueueConfig
from rvce.desc import queuefile

MANUAL = Path(__file__).parents[2] / "docs"
EXPECTED = QueueConfig(
    Capacity(16, 64 << 30, None, 2, None, 20, {"innovus": 4}, ("innovus-23",)),
    {
        "normal": Queue(True, max_running_per_project=8, max_running_per_user=8, max_failures=10),
        "short": Queue(max_time=600, priority=10),
    },
)
BY_HAND = """\
# our machine
Resources:
    CPUs: "16"
    memory: 64 GB
    gpus: 2
    max_load: 20.0
    licenses: innovus:4
    labels: innovus-23
queues:
    normal:
        Max-Running-Per-Project: 8
        max_running_per_user: 8
        max-failures: 10
    short: {max-time: 00:10:00, priority: +10, default: off}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "q.yaml").write_bytes(text.encode(encoding))
        return queuefile.load(tmp_path / "q.yaml")

    return load


def example(page):
    return re.search(r"```yaml\n(.*?)```", (MANUAL / page).read_text(), re.DOTALL)[1]


def test_the_manuals_examples(load):
    assert load(example("scheduler.md")) == EXPECTED
    assert load(example("sharing.md")).roles == {"ann": "admin", "guest": "viewer", "*": "user"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_people_type_and_save_it(load, encoding):
    assert load(BY_HAND.replace("\n", "\r\n"), encoding) == EXPECTED


def test_gpus_may_have_a_model(load):
    assert load("resources: {gpus: 'a100:2'}").resources == Capacity(gpus=2, gpu_type="a100")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "this file is empty"),
        ("queue: {a: {}}", "did you mean `queues`"),
        ("queues: {a: {max-tme: 1h}}", "did you mean `max-time`"),
        ("queues: {a: {max-time: 30}}", "ambiguous"),
        ("queues: {a: {default: yes}, b: {default: yes}}", "only one queue can be the default"),
        ("queues: {a/b: {}}", "a queue's name"),
        ("queues:\n  max-time: 1h", "under the name of its queue"),
        ("queues: [a, b]", "must be lines of `key: value`"),
        ("resources: {cpus: 0}", "1 or more"),
        ("resources: {max-load: nan}", "a load above zero"),
        ("resources: {licenses: {innovus}}", "give the number of licences"),
        ("roles: {admin: [ann]}", "each account and then its role"),
        ("roles: {ann: amdin}", "did you mean `admin`"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, text, message):
    with pytest.raises(DescriptionError, match=rf"q.yaml:\d+:\d+: .*{re.escape(message)}"):
        load(text)
