"""The repository, the engine and the tasks of `sample_night`."""

ENGINE = """
import json
from datetime import timedelta
from loopd.storage import clock
from loopd.providers.engine import Command, Engine, Outcome, Usage

class Scripted(Engine):
    executable, reports = "scripted", "cost"

    def command(self, call):
        return Command([self.program(call.role), call.model])

    def outcome(self, transcript):
        last = [*transcript.stdout()][-1:]
        if not (last and last[0].startswith("{")):
            return Outcome("fault", "it was cut off")
        result = json.loads(last[0])
        if "limit" in result:
            return Outcome("limit", retry_at=clock.now() + timedelta(minutes=result["limit"]))
        if "error" in result:
            return Outcome("fatal", result["error"])
        usage = Usage(tokens=result["tokens"], cost_usd=result["cost"])
        return Outcome("finished", result["text"], transcript.result_file, usage)

    def describe(self, line):
        return [] if line.startswith("{") else [line]
"""
APP = '''"""Lists orders a page at a time."""

PAGE_SIZE = 50


def paginate(orders, page, size=PAGE_SIZE):
    start = page * size
    return orders[start : start + size + 1]
'''
# A task's name and text, then its scenario. `findings` has a list for each round.
TASKS = {
    "fix-pagination": (
        "The last order of each page shows again on the next. Fix it, and refuse a page below 1.",
        {
            "findings": [
                [
                    "A size of 0 is accepted, and gives empty pages for ever.",
                    "No test covers the last, partial page.",
                ],
                [],
            ]
        },
    ),
    "export-csv": ("Add a CSV export of orders, with a header row.", {"red": 1}),
    "split-billing": (
        "Move billing out of the orders module.",
        {
            "plan": True,
            "findings": [["The old import path is gone, and two jobs still use it."], []],
        },
    ),
    "retry-webhooks": (
        "Retry failed webhooks with backoff.",
        {
            "findings": [
                ["A retry can deliver twice: there is no idempotency key."],
                ["The backoff has no upper bound."],
                ["Retries are lost when the process restarts."],
            ]
        },
    ),
    "request-tracing": (
        "Log a request id with each line.",
        {"findings": [["The id is not passed on to background jobs."], []]},
    ),
    "tracing-docs": ("Document the tracing flags.", {"after": "request-tracing"}),
    "cache-prices": (
        "Cache price lookups for a minute.",
        {"findings": [["The cache key leaves out the currency."], []], "setting": "PRICE_TTL = 60"},
    ),
    "rotate-api-keys": (
        "Let a customer rotate an API key.",
        {"question": "Should the old key stay valid for a grace period, or stop at once?"},
    ),
    "upgrade-sqlalchemy": ("Move to SQLAlchemy 2's query style.", {"red": 2, "upgrade": True}),
    "dark-mode-emails": ("Make the receipt emails readable in dark mode.", {"unpriced": True}),
    "speed-up-search": (
        "Order search takes four seconds. Add the index that it needs.",
        {
            "limit": 70,
            "findings": [["The migration locks the table; build the index concurrently."], []],
        },
    ),
    "validate-vat-ids": (
        "Check the format of VAT ids at checkout.",
        {"setting": "CHECK_VAT_IDS = True"},
    ),
    "timezone-in-reports": (
        "Show reports in the shop's time zone.",
        {"findings": [["Days around a clock change have the wrong length."], []]},
    ),
    "remove-legacy-api": ("Remove /v1, which nobody has called since May.", {}),
}
MORNING = {
    "invoice-numbers": ("Number the invoices of each year from 1.", {}),
    "stock-alerts": ("Warn when an item's stock is low.", {"setting": "LOW_STOCK = 5"}),
    "translate-receipts": ("Translate the receipts into German.", {"error": True}),
    "refund-partial": ("Allow refunds of part of an order.", {"stays_in": "implement"}),
    "audit-log-filter": ("Filter the audit log by user.", {"stays_in": "review"}),
    "refund-docs": ("Document partial refunds.", {"after": "refund-partial"}),
    "loyalty-points": ("Give points for each order.", {"after": "refund-partial"}),
    "loyalty-emails": ("Tell customers of their points.", {"after": "loyalty-points"}),
}
# The last commits of the shop, which an evaluation makes again.
PAST = {
    "gift-cards": ("Accept gift cards at checkout, up to the order's total", {}),
    "wish-lists": ("Let a customer keep a wish list of items that are sold out", {"red": 1}),
}


def files():
    """Return the files of the shop's first commit."""
    query = "def all_{0}(session):\n    return session.query({1}).filter_by(deleted=False).all()\n"
    queries = {
        f"shop/db/{name}.py": query.format(name, name.title().removesuffix("s"))
        for name in ("customers", "invoices", "items", "payments")
    }
    return queries | {
        "shop/orders.py": APP,
        "shop/settings.py": 'CURRENCY = "EUR"\n',
        "shop/db/legacy_session.py": "from sqlalchemy.orm import Session\n\nsession = Session()\n",
        "scripts/migrate.sh": "#!/bin/sh\nalembic upgrade head\n",
    }


def scenarios():
    """Return each scenario by the text of its task."""
    return {
        text: scenario | {"module": name.replace("-", "_")}
        for name, (text, scenario) in (TASKS | MORNING | PAST).items()
    }
