"""How the API agent classifies a server's errors, and which of them it retries."""

import time
from datetime import UTC, datetime
from email.utils import format_datetime

import pytest

from loopd.providers.api.failures import classify
from loopd.providers.engine import Usage
from support.api_agent import DONE, LIST_DIR, every_api
from support.harnesses.api import error


@every_api
def test_errors_are_retried_only_if_they_are_transient(api):
    in_stream = {"text": "x", "stream_error": {"type": "api_error", "message": "scripted"}}
    cases = [
        (error(401), "login", 1),
        (error(404), "fatal", 1),
        (error(429), "limit", 1),
        (error(429, headers={"retry-after": 3600}), "limit", 1),
        (error(429, headers={"retry-after-ms": 1}), "limit", 4),
        (error(503), "fault", 4),
        (error(200), "fault", 4),
        (in_stream, "fault", 4),
    ]
    for step, kind, requests in cases:
        outcome = api(step)
        assert (outcome.kind, len(api.sent), outcome.usage) == (kind, requests, Usage()), step
        assert "scripted" in outcome.text
    assert api(error(500), {**LIST_DIR, "cut": True}, {"events": []}, DONE).kind == "finished"
    assert len(api.sent) == 4 and len(set(api.sent)) == 1


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, {"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}, "too_large"),
        (400, {"message": "This model's maximum context length is 8 tokens."}, "too_large"),
        (400, {"error": {"code": 400, "type": "exceed_context_size_error"}}, "too_large"),
        (413, "<html>", "too_large"),
        (429, {"error": {"message": "Request too large: limit 8, requested 9"}}, "too_large"),
        (400, {"error": {"message": "You have reached your API usage limits."}}, "limit"),
        (400, {"error": {"message": "401: the rate limit tool is unknown"}}, "fatal"),
        (402, None, "limit"),
        (400, {"error": {"message": "Your credit balance is too low."}}, "limit"),
        (400, {"error": {"code": "billing_hard_limit_reached"}}, "limit"),
        (200, {"error": {"type": "billing_error"}}, "limit"),
        (200, {"error": {"type": "overloaded_error"}}, "fault"),
        (200, {"error": {"type": "invalid_request_error"}}, "fatal"),
        (200, {"error": {"code": 429}}, "limit"),
        (200, {"error": {"type": "rate_limit_error"}}, "limit"),
        (200, {"error": {"code": "invalid_api_key"}}, "login"),
        (200, {"error": "out of memory"}, "fault"),
    ],
)
def test_each_servers_way_of_failing_is_understood(status, body, kind):
    assert classify(body, status).kind == kind


@every_api
@pytest.mark.parametrize("code", ["invalid_prompt", "misalignment_policy_violation"])
def test_a_policy_block_is_sent_once_and_explained(api, code):
    outcome = api({"text": "x", "stream_error": {"code": code, "message": "The reason."}})
    assert (outcome.kind, len(api.sent)) == ("fatal", 1)
    assert "The reason." in outcome.text


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
def test_a_refusal_is_sent_once_and_explained(api):
    details = {"type": "refusal", "category": "cyber", "explanation": "The reason."}
    delta = {"stop_reason": "refusal", "stop_details": details}
    outcome = api({"events": [{"type": "message_delta", "delta": delta}]})
    assert (outcome.kind, len(api.sent)) == ("fatal", 1)
    assert "The reason. (category: cyber)" in outcome.text


def test_a_reset_time_is_read_in_every_form():
    reset = time.time() + 390
    date = datetime.fromtimestamp(reset, UTC)
    unspent = {"x-ratelimit-remaining-requests": "5", "x-ratelimit-reset-requests": "9h"}
    for headers in (
        {"retry-after": "390"},
        {"retry-after": format_datetime(date, usegmt=True)},
        {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m30s"},
        {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(reset * 1000))},
        {
            "anthropic-ratelimit-tokens-remaining": "0",
            "anthropic-ratelimit-tokens-reset": date.isoformat(),
        },
    ):
        assert classify({}, 429, headers | unspent).retry_at == pytest.approx(reset, abs=10)
    assert classify({}, 429, {"retry-after": "soon"}).retry_at is None
