from datetime import UTC, datetime

import pytest

from providers.aws.activities import LaunchFailures


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def activity(status, seconds, description="Launching a new EC2 instance.  Status Reason: simulated"):
    return {"StatusCode": status, "StartTime": at(seconds), "EndTime": at(seconds), "Description": description}


def short_since_ten():
    launches = LaunchFailures()
    launches.observe("a", 0, 0, at(10))
    launches.observe("a", 2, 0, at(70))
    return launches


def failed(launches, *activities):
    launches.record_activities("a", activities)
    return launches.failure("a") is not None


def test_a_failure_counts_from_the_last_reading_without_the_request():
    assert not failed(short_since_ten(), activity("Failed", 9))
    assert failed(short_since_ten(), activity("Failed", 11))


def test_a_further_request_is_not_condemned_by_the_failure_of_the_one_before():
    launches = short_since_ten()
    assert failed(launches, activity("Failed", 11))
    launches.observe("a", 3, 0, at(80))
    assert not failed(launches, activity("Failed", 11))


def test_a_launch_that_follows_a_failure_gives_hope_and_one_beside_it_does_not():
    assert not failed(short_since_ten(), activity("Failed", 11), activity("PreInService", 12))
    assert failed(short_since_ten(), activity("Failed", 11), activity("Successful", 11))


def test_an_end_that_is_cut_to_the_second_makes_no_earlier_launch_look_later():
    assert failed(short_since_ten(), activity("Failed", 11.9) | {"EndTime": at(11)}, activity("PreInService", 11.5))


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("20 instance(s) are already running.", "QuotaExceeded"),
        ("Max spot instance count exceeded.", "QuotaExceeded"),
        ("There is no Spot capacity available that matches your request.", "InsufficientInstanceCapacity"),
        ("Could not launch Spot Instances. UnfulfillableCapacity", "InsufficientInstanceCapacity"),
        ("The requested configuration is currently not supported.", "LaunchFailed"),
    ],
)
def test_a_message_of_aws_gets_its_code(message, code):
    (launches := short_since_ten()).record_activities("a", [activity("Failed", 11) | {"StatusMessage": message}])
    assert launches.failure("a").code == code


def test_failures_of_other_work_are_no_failed_launch():
    others = ("Terminating EC2 instance: i-1", "Launching a new EC2 instance into warm pool: i-1")
    assert not failed(short_since_ten(), *(activity("Failed", 11, text) for text in others))


def test_a_reading_that_arrives_late_does_not_hide_a_failure():
    launches = short_since_ten()
    launches.observe("a", 0, 0, at(60))
    assert failed(launches, activity("Failed", 11))
