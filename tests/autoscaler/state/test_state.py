"""The stored state. The samples are what clusters hold: add one for a new field, and never change one."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from autoscaler.client.limiter import Priority
from autoscaler.model.memory import Memory
from autoscaler.settings import Settings
from autoscaler.state import format
from autoscaler.state.store import ASIDE, Store
from tests.autoscaler.simulation.server import Client, Server

SAMPLE = Path(__file__).with_name("format-1.json").read_text()
SAMPLES = [path.read_text() for path in sorted(Path(__file__).parent.glob("format-*.json"))]
NAME = "cluster-autoscaler-status"


def opened(server, fault=lambda *_: None):
    store = Store(Client(server, fault), Settings(), lambda: server.now)
    return store, store.load()


def write(store, memory):
    store.save(memory, lambda: None)
    store.flush(Priority.ACTION, float("inf"))


def holding(text):
    server = Server()
    server.put({"kind": "ConfigMap", "metadata": {"name": NAME}, "data": {format.KEY: text, "other": "kept"}})
    return server


def keys_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return {*(value if isinstance(value, dict) else ()), *(key for one in inner for key in keys_in(one))}


@pytest.mark.parametrize("sample", SAMPLES, ids=len)
def test_each_sample_is_loaded_and_stored_again_whole(sample):
    server, expected = holding(sample), json.loads(sample)
    server.now = min([server.now, *(charge["at"] for charge in expected.get("charges", ()))])  # Or they expire.
    write(*opened(server))
    if "replacement" in expected:
        expected["replacements"] = [expected.pop("replacement")]
        backoff = expected.pop("replace_backoff")
        assert expected.pop("replace_after") == backoff["until"]
        expected["groups"] = {name: known | {"replace_backoff": backoff} for name, known in expected["groups"].items()}
    assert json.loads(server.objects["ConfigMap"][NAME]["data"][format.KEY]) == expected


def test_the_samples_use_every_stored_field():
    definitions = msgspec.json.schema(format.StoredState)["$defs"].values()
    assert {field for one in definitions for field in one.get("properties", ())} <= keys_in([*map(json.loads, SAMPLES)])


def test_fields_that_a_later_release_adds_are_passed_over():
    assert format.decode(json.dumps(json.loads(SAMPLE) | {"later": [1]})) == format.decode(SAMPLE)


def test_a_state_that_is_too_long_keeps_its_eviction_records_and_back_offs():
    stored = format.decode(SAMPLE)
    (known,) = stored.groups.values()
    text = format.encode(replace(stored, groups={f"group-{number}": known for number in range(1500)}))
    cut = format.decode(text)
    assert len(text) <= format.LONGEST
    assert (cut.eviction_records, cut.groups["group-0"].backoff) == (stored.eviction_records, known.backoff)


@pytest.mark.parametrize(
    "text", ['{"version": 2}', "{", "[]", '{"version": 1, "charges": 3}', '{"later": ' + "[" * 100_000], ids=len
)
def test_an_unreadable_state_is_set_aside_and_not_destroyed(text):
    server = holding(text)
    store, memory = opened(server)
    write(store, memory)
    assert memory == Memory()
    assert server.objects["ConfigMap"][NAME]["data"] == {format.KEY: '{"version":1}', ASIDE: text, "other": "kept"}


def test_an_unchanged_state_is_not_written_again_also_by_the_next_leader():
    server = holding(SAMPLE)
    write(*opened(server))
    store, memory = opened(server)
    for _ in range(3):
        write(store, memory)
    assert server.writes == 1


@pytest.mark.parametrize("deleted", [False, True])
def test_a_write_follows_what_others_did_to_the_config_map(deleted):
    server = holding(SAMPLE)
    store, memory = opened(server)
    brake = {"nodetide.io/pause": "all"}
    found = server.update(server.objects["ConfigMap"][NAME], metadata={"annotations": brake})
    if deleted:
        server.delete(found)
    write(store, replace(memory, durable=replace(memory.durable, rollbacks={})))
    assert opened(server)[1] == replace(memory, durable=replace(memory.durable, rollbacks={}))
    assert server.objects["ConfigMap"][NAME]["metadata"].get("annotations") == (None if deleted else brake)
