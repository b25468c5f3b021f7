"""Adds up what an agent says of its tokens and cost, in any of the ways that agents say it."""

from loopd.providers import prices
from loopd.providers.acp.job import ClientJob
from loopd.providers.engine import Adapter, Usage
from loopd.providers.jsonlines import Fields, count, number, table
from loopd.providers.report import emit, usage_in

_PARTS = ("inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens", "thoughtTokens")


class UsageMeter:
    """Prints the counts whenever they change, so that a call that is killed has them too."""

    def __init__(self, job: ClientJob) -> None:
        self._job = job
        # A loaded session's totals include its past, so the budget counts from the first of them.
        self._past = None if job.conversation else Usage()
        self._requests = self._chunks = self._turns = self._session = Usage()
        self._cost: float | None = None

    def add_update(self, update: Fields) -> None:
        before = self._counts()
        match update.get("sessionUpdate"):
            case "token_usage":
                self._requests += tokens_in(update.get("usage"))
            case "usage_update":
                cost = table(update.get("cost"))
                if cost.get("currency") == "USD":
                    # Agents say 0 for a model whose price they do not know.
                    self._cost = number(cost.get("amount")) or self._cost
                if update.get("cumulativeUsage"):
                    self._session = tokens_in(update["cumulativeUsage"])
                if self._past is None and (self._cost or self._session.tokens):
                    self._past = self._session.replace(cost_usd=self._cost)
            case "agent_message_chunk":
                self._chunks += tokens_in(table(update.get("_meta")).get("usage"))
        if self._counts() != before:
            emit("usage", **self._counts())

    def add_replies(self, replies: list[Fields]) -> None:
        """Count the replies to overlapping prompts. Those that share a turn repeat its usage."""
        for usage in {tokens_in(reply.get("usage")) for reply in replies}:
            self._turns += usage
        emit("usage", **self._counts())

    def set_session(self, usage: Usage) -> None:
        """Take the whole session's usage from outside the protocol."""
        before = self._counts()
        self._session, self._cost = usage, usage.cost_usd
        self._past = self._past or usage
        if self._counts() != before:
            emit("usage", **self._counts())

    def exceeds_budget(self) -> bool:
        budget, spent = self._job.budget, of_call(self._counts(), self._past or Usage())
        spent = prices.with_cost(spent, None, Adapter(rates=self._job.rates))
        pairs = ((spent.cost_usd, budget.usd), (spent.tokens, budget.tokens))
        return any(used is not None and left is not None and used >= left for used, left in pairs)

    def is_budget_unmeasured(self) -> bool:
        """Return whether there is a budget that nothing in the agent's reports counts against."""
        budget, spent = self._job.budget, of_call(self._counts(), Usage())
        return not spent.tokens and bool(budget.tokens or (budget.usd and not spent.cost_usd))

    def _counts(self) -> Fields:
        # An agent may count the same tokens in several ways, and each may be incomplete.
        call = max(self._requests, self._chunks, self._turns, key=lambda usage: usage.tokens or 0)
        session = self._session.replace(cost_usd=self._cost)
        return {"call": call.model_dump(), "session": session.model_dump()}


def tokens_in(value: object) -> Usage:
    """Return the protocol's counts as loopd's, in which each token is of one kind."""
    counts = table(value)
    total = count(counts.get("totalTokens"))
    input, output, cached, written, thought = (count(counts.get(n)) for n in _PARTS)
    if not (input or output):
        return Usage(tokens=total or None)
    # The protocol has the cache in the input and the thoughts in the output. Some agents count them
    # apart, which only the total shows.
    apart = total - input - output
    if thought and apart in (thought, thought + cached + written):
        output, apart = output + thought, apart - thought
    if apart < cached + written <= input:
        input -= cached + written
    return Usage.of(input=input, cached=cached, cache_write=written, output=output)


def of_call(line: Fields, billed: Usage) -> Usage:
    """Return a call's own usage from its last `usage` line. `billed` is its session's so far."""
    call, session = usage_in(line.get("call")), usage_in(line.get("session"))
    cost = Usage(cost_usd=session.cost_usd).since(billed).cost_usd
    tokens = session.replace(cost_usd=None).since(billed) if session.tokens else call
    return tokens.replace(cost_usd=cost)
