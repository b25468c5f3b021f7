"""Prices tokens by the adapter's own rates, or else by the list in genai-prices."""

from functools import cache

from loopd.providers.engine import Adapter, Rates, Usage

# Few enough to stay in the lowest tier. A step's total says nothing of the size of its requests.
_SAMPLE_TOKENS = 1000


def with_cost(usage: Usage, model: str | None, adapter: Adapter) -> Usage:
    """Return the usage with a cost, unless the engine has reported one or no rate is known."""
    if usage.cost_usd is not None or usage.input is None:
        return usage
    rates = rates_for(model, adapter)
    if rates is None:
        return usage
    cost = sum(
        (getattr(usage, kind) or 0) * (rates.input if rate is None else rate)
        for kind, rate in rates
    )
    return usage.replace(cost_usd=round(cost / 1e6, 8))


def rates_for(model: str | None, adapter: Adapter) -> Rates | None:
    if adapter.rates or not model:
        return adapter.rates
    # Another server charges differently from the model's vendor, and a local one is free.
    compatible = adapter.kind == "openai-compatible"
    return _listed_rates(model, adapter.base_url if compatible else None)


@cache
def _listed_rates(model: str, url: str | None) -> Rates | None:
    import genai_prices

    def rate(**tokens: int) -> float:
        usage = genai_prices.Usage(**tokens)
        if url:
            price = genai_prices.calc_price(usage, model, provider_api_url=url)
        else:
            price = genai_prices.calc_price(usage, model)
        return float(price.total_price) * 1e6 / _SAMPLE_TOKENS

    try:
        return Rates(
            input=rate(input_tokens=_SAMPLE_TOKENS),
            cached=rate(input_tokens=_SAMPLE_TOKENS, cache_read_tokens=_SAMPLE_TOKENS),
            cache_write=rate(input_tokens=_SAMPLE_TOKENS, cache_write_tokens=_SAMPLE_TOKENS),
            output=rate(output_tokens=_SAMPLE_TOKENS),
        )
    except LookupError:
        return None
