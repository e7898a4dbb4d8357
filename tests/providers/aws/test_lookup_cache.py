import contextlib
import threading

import pytest

from autoscaler.provider import Refused, Unavailable
from providers.aws.lookup_cache import RENEWALS_PER_LISTING, TTL, LookupCache
from tests.rig.waiting import wait_for


class Source:
    def __init__(self):
        self.now, self.error, self.asked = 0.0, None, []
        self.recovered = threading.Event()
        self.cache = LookupCache(self.fetch, self.recovered.set, lambda: self.now)

    def fetch(self, key):
        self.asked.append(key)
        if key == "broken":
            raise Unavailable("always")
        if self.error:
            raise self.error
        return self.now

    def listing(self, keys):
        self.cache.next_listing()
        self.asked.clear()
        return [self.cache.get(key) for key in keys]


def test_a_listing_renews_only_a_few_entries_and_each_gets_its_turn():
    source, keys = Source(), range(RENEWALS_PER_LISTING * 3)
    source.listing(keys)
    source.now = TTL
    for _ in range(3):
        values = source.listing(keys)
        assert len(source.asked) == RENEWALS_PER_LISTING
    assert set(values) == {TTL}


@pytest.mark.parametrize("error", [Unavailable("down"), Refused("no")])
def test_a_value_outlives_a_failure_to_renew_it(error):
    source = Source()
    source.listing("a")
    source.now, source.error = TTL, error
    assert source.listing("a") == [0.0]


@pytest.mark.parametrize(("error", "second"), [(Unavailable("down"), "b"), (Refused("no"), "a")])
def test_neither_a_silent_service_nor_a_refused_key_is_asked_again_at_once(error, second):
    source = Source()
    source.error = error
    for key in ("a", second):
        with pytest.raises(type(error)):
            source.cache.get(key)
    assert source.asked == ["a"]


def attempt(source, keys):
    """One listing. Returns the keys that have a value."""
    source.cache.next_listing()
    found = []
    for key in keys:
        with contextlib.suppress(Unavailable):
            source.cache.get(key)
            found.append(key)
    for thread in threading.enumerate():
        if thread.name == "aws-lookup":
            thread.join(10)
    return found


def test_a_lasting_outage_is_probed_ever_more_rarely_and_its_end_is_announced():
    source = Source()
    source.error = Unavailable("down")
    for source.now in range(0, 600, 5):
        attempt(source, "abc")
    assert 3 < len(source.asked) < 12
    source.now, source.error = 2 * TTL, None
    attempt(source, "abc")
    assert source.recovered.is_set()
    assert attempt(source, "abc") == ["a", "b", "c"]


def test_a_key_that_always_fails_keeps_no_other_from_being_fetched():
    source = Source()
    wait_for(lambda: attempt(source, ["broken", "a", "b"]) == ["a", "b"])
