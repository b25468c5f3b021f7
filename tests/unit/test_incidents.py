"""The waits that the report lists."""

from loopd.scheduler.incidents import incidents
from loopd.statemachine import events
from loopd.statemachine.events.forge import PullRequestRead
from loopd.statemachine.forge_parts import PullStatus


def test_reading_a_pull_request_does_not_end_a_wait():
    happened = [
        events.RunDeferred(stop={"reason": "usage_limit", "detail": ""}),
        PullRequestRead(status=PullStatus(state="merged")),
        events.RunResumed(),
    ]
    entries = [
        events.Entry(hour, f"2030-01-01T0{hour}:00:00+00:00", event, "waiting", "waiting", "", "")
        for hour, event in enumerate(happened)
    ]
    assert incidents(entries) == ["waited 2h00m for a usage limit"]
