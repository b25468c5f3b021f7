"""What tokens cost: by the adapter's own rates, else by genai-prices, else unknown."""

from functools import cache

from loopd.providers.engine import Adapter, Rates, Usage

# Few enough to stay in the lowest tier. A step's total says nothing of the size of its requests.
_SAMPLE = 1000


def with_cost(usage: Usage, model: str | None, adapter: Adapter) -> Usage:
    """The same usage with a cost, unless it has the engine's own or none can be known."""
    if (
        usage.cost_usd is not None
        or usage.input is None
        or not (rates := rates_for(model, adapter))
    ):
        return usage
    cost = sum(
        (getattr(usage, kind) or 0) * (rates.input if rate is None else rate)
        for kind, rate in rates
    )
    return usage.replace(cost_usd=round(cost / 1e6, 8))


def rates_for(model: str | None, adapter: Adapter) -> Rates | None:
    if adapter.rates or not model:
        return adapter.rates
    # Another server's price for a model is not its maker's, and a local one has none.
    compatible = adapter.kind == "openai-compatible"
    return _listed(model, adapter.base_url if compatible else None)


@cache
def _listed(model: str, url: str | None) -> Rates | None:
    import genai_prices

    def rate(**tokens: int) -> float:
        usage = genai_prices.Usage(**tokens)
        if url:
            price = genai_prices.calc_price(usage, model, provider_api_url=url)
        else:
            price = genai_prices.calc_price(usage, model)
        return float(price.total_price) * 1e6 / _SAMPLE

    try:
        return Rates(
            input=rate(input_tokens=_SAMPLE),
            cached=rate(input_tokens=_SAMPLE, cache_read_tokens=_SAMPLE),
            cache_write=rate(input_tokens=_SAMPLE, cache_write_tokens=_SAMPLE),
            output=rate(output_tokens=_SAMPLE),
        )
    except LookupError:
        return None
