"""What a real server does rarely, or not on demand. The ordinary cases are in tests/cluster/test_client.py."""

import json
import queue

import msgspec
import pytest

from autoscaler.client.api import ApiClient
from autoscaler.client.limiter import Limiter
from autoscaler.client.watch import Kind, Pace, Unreadable, Watch
from tests.autoscaler.client.servers import Mirror, Server
from tests.rig import stays, wait_for


class Box(msgspec.Struct):
    size: int


def box(name, size, version="1"):
    return {"metadata": {"name": name, "namespace": "shelf", "resourceVersion": version}, "size": size}


def page(*boxes, **metadata):
    return 200, {"metadata": {"resourceVersion": "1", **metadata}, "items": boxes}


class Shelf:
    """Lists get the next of `pages`, of which the last repeats. The newest watch gets what `send` is given."""

    def __init__(self, server):
        self.pages, self.opened, self.refusal, self.mirror = [page()], [], None, Mirror()
        self._server = server
        server.respond = self._respond

    def watch(self, *pages, optional=False, **pace):
        self.pages = list(pages or self.pages)
        self.client = client = ApiClient.connect(Limiter(), url=self._server.url)
        kind, pace = Kind("boxes", optional=optional), Pace(longest_backoff=0.05, **pace)
        self.running = Watch(client, kind, Box, lambda found: 12 // found.size or None, self.mirror, pace=pace)
        self.running.start()
        return self.running

    def send(self, kind, found):
        wait_for(lambda: self.opened, step=0.01)
        line = json.dumps({"type": kind, "object": found}).encode() + b"\n"
        self._chunks.put(line[:9])
        self._chunks.put(line[9:])

    def hang_up(self):
        self._chunks.put(None)

    def _respond(self, call):
        if "watch" not in call.query:
            call.answer(*(self.pages.pop(0) if len(self.pages) > 1 else self.pages[0]))
        elif self.refusal:
            call.answer(self.refusal)
        else:
            self._chunks = chunks = queue.SimpleQueue()
            self.opened.append(call.query["resourceVersion"])
            call.stream(iter(chunks.get, None))


@pytest.fixture
def shelf():
    with Server() as server:
        made = Shelf(server)
        yield made
        made.running.stop()


def test_an_expired_page_token_discards_the_earlier_pages(shelf):
    watch = shelf.watch(page(box("gone", 1), **{"continue": "next"}), (410,), page(box("kept", 2)))
    wait_for(lambda: watch.freshness().synced)
    assert (shelf.mirror.items, shelf.mirror.lists) == ({"shelf/kept": 6}, 1)


def test_a_watch_resumes_from_its_last_bookmark_without_a_list(shelf):
    shelf.watch()
    shelf.send("BOOKMARK", {"metadata": {"resourceVersion": "77"}})
    shelf.send("ERROR", {"code": 429})
    wait_for(lambda: shelf.opened == ["1", "77"])
    assert shelf.mirror.lists == 1


@pytest.mark.parametrize("status", [{"code": 410}, {"code": 504, "message": "Too large resource version: 9"}])
def test_a_version_that_the_server_cannot_serve_leads_to_a_new_list(shelf, status):
    shelf.watch(page(box("gone", 1)), page(box("new", 3)))
    shelf.send("ERROR", status)
    wait_for(lambda: shelf.mirror.items == {"shelf/new": 4})


def test_a_silent_stream_is_opened_again(shelf):
    watch = shelf.watch(silence=0.1)
    wait_for(lambda: len(shelf.opened) >= 3)
    assert (watch.freshness().error, shelf.mirror.lists) == ("", 1)


def test_a_list_alone_is_not_synced_and_the_trouble_is_logged_once(shelf, caplog):
    shelf.refusal = 403
    watch = shelf.watch()
    wait_for(lambda: "no permission to list and watch boxes on 127.0.0.1" in watch.freshness().error)
    stays(lambda: not watch.freshness().synced, 0.3)
    assert len([record for record in caplog.records if "boxes" in record.message]) == 1
    shelf.refusal = None
    wait_for(lambda: watch.freshness().synced and not watch.freshness().error)


def test_a_bad_object_is_handed_over_as_unreadable_and_stops_nothing(shelf):
    shelf.watch(page(box("text", "big"), box("fine", 1), box("dull", 2)))
    shelf.send("ADDED", box("zero", 0))
    shelf.send("MODIFIED", box("dull", 99))
    shelf.send("ADDED", box("last", 4))
    wait_for(lambda: "shelf/last" in shelf.mirror.items)
    items = shelf.mirror.items
    assert {key for key, item in items.items() if not isinstance(item, Unreadable)} == {"shelf/fine", "shelf/last"}
    assert (items["shelf/text"].name, json.loads(items["shelf/text"].raw)) == ("text", box("text", "big"))
    assert "by zero" in items["shelf/zero"].error


def test_an_object_nested_deeper_than_python_follows_is_still_read(shelf):
    deep = box("deep", 2) | {"text": '[{\\"', "extra": "DEEP"}
    body = json.dumps(page(deep, box("next", 3))[1]).replace('"DEEP"', '{"]":[' * 4500 + "]}" * 4500)
    shelf.watch((200, body.encode()))
    wait_for(lambda: shelf.mirror.items == {"shelf/deep": 6, "shelf/next": 4})


def test_a_crash_shows_as_an_error_until_a_new_list_heals_it(shelf):
    shelf.mirror.replace = lambda _: 1 / 0
    watch = shelf.watch(page(box("a", 1)))
    wait_for(lambda: "crashed: ZeroDivisionError" in watch.freshness().error)
    del shelf.mirror.replace
    wait_for(lambda: watch.freshness().synced and shelf.mirror.items == {"shelf/a": 12})


def test_an_optional_kind_is_not_emptied_by_a_brief_refusal(shelf):
    watch = shelf.watch(page(box("a", 1)), optional=True, grace=600)
    wait_for(lambda: watch.freshness().synced)
    shelf.refusal = 403
    shelf.hang_up()
    wait_for(lambda: watch.freshness().error)
    assert (shelf.mirror.items, watch.absent) == ({"shelf/a": 12}, False)


@pytest.mark.parametrize("refused", ["list", "watch"])
def test_an_optional_kind_that_a_starting_server_refused_is_soon_asked_for_again(shelf, refused):
    shelf.refusal = 403
    first = [(403, {})] if refused == "list" else []
    watch = shelf.watch(*first, page(box("a", 1)), optional=True, grace=2, look_again=3600)
    wait_for(watch.problem)
    shelf.refusal = None
    wait_for(lambda: shelf.mirror.items == {"shelf/a": 12} and not watch.problem())


def test_an_outage_is_one_line_and_its_end_another_however_many_kinds_are_watched(shelf, caplog):
    caplog.set_level("INFO", "autoscaler.client.watch")
    shelf.refusal = 503
    first = shelf.watch()
    others = [Watch(shelf.client, Kind(name), Box, bool, Mirror(), pace=Pace(longest_backoff=0.05)) for name in "abc"]
    for watch in others:
        watch.start()
    wait_for(lambda: all(watch.freshness().error for watch in (first, *others)))
    shelf.refusal = None
    wait_for(lambda: all(watch.freshness().synced for watch in (first, *others)))
    assert [one.levelname for one in caplog.records if one.name.endswith("watch")] == ["WARNING", "INFO"]
    for watch in others:
        watch.stop()
