"""The catalog's prices, from the data in the package genai-prices."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from genai_prices.data import providers

BEDROCK_REGIONS = ["us.", "us-gov.", "eu.", "apac.", "au.", "jp.", "global."]
TOKEN_PRICES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
FAST_MODES = [{"speed": "fast"}, {"service_tier": "priority"}]
TODAY = datetime.now(UTC).replace(hour=0, minute=0)


def names_in(clause: Any) -> Iterator[str]:
    """The source matches names by patterns, which would give a misspelt name a price. These are the plain ones."""
    for field, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from names_in(inner)
        elif field != "regex":
            yield value.lower()


def names_of(provider: Any) -> list[str]:
    # Azure lists few models of its own, and has OpenAI's at OpenAI's prices.
    sources = [provider, *(each for each in providers if (provider.id, each.id) == ("azure", "openai"))]
    names = {name for each in sources for model in each.models for name in [model.id.lower(), *names_in(model.match)]}
    if provider.id == "aws":
        names = {name for name in names if "." in name and not name.startswith("regional.")}
        bare = [name for name in names if not name.startswith(tuple(BEDROCK_REGIONS))]
        names |= {region + name for name in bare for region in ("us.", "eu.", "apac.")}
    return sorted(name for name in names if re.fullmatch(r"[\w~].*\w", name))


def base(price: Any) -> float:
    return float(getattr(price, "base", price) or 0)


def price_of(model: Any) -> dict[str, Any] | None:
    """None where Fusebox's prices cannot say what a call costs. Of prices that change by the hour, the highest."""
    by_hour = [model.get_prices(TODAY.replace(hour=hour)) for hour in range(24)]
    listed = max((vars(each) for each in by_hour), key=lambda each: base(each.get("input_mtok")))
    tokens = {ours: listed[theirs] for ours, theirs in TOKEN_PRICES.items() if listed.get(theirs) is not None}
    tiers = {name: each.tiers for name, each in tokens.items() if getattr(each, "tiers", None)}
    starts = {tier.start for each in tiers.values() for tier in each}
    is_free = not any(value is not None for value in listed.values())
    if is_free:
        return {"input": 0}
    if "input" not in tokens or len(starts) > 1 or listed.get("requests_kcount"):
        return None
    price: dict[str, Any] = {name: base(each) for name, each in tokens.items()}
    if starts:
        long = {name: float(tiers[name][0].price) if name in tiers else each for name, each in price.items()}
        price["long_context"] = {"above": starts.pop(), **long}
    if listed.get("web_searches_kcount"):
        price["web_search"] = base(listed["web_searches_kcount"]) / 1000
    for mode in FAST_MODES:
        fast, usual = (base(vars(model.get_prices(TODAY, each)).get("input_mtok")) for each in (mode, None))
        if fast > usual > 0:
            price["fast_multiplier"] = round(fast / usual, 4)
    return price


def prices(list_name: str) -> dict[str, dict[str, Any]]:
    """By model."""
    (provider,) = (each for each in providers if each.id == list_name)
    found = {}
    for name in names_of(provider):
        model = provider.find_model(name, all_providers=providers)
        price = model and price_of(model)
        # In the source, a model with no prices is free or unknown. Only OpenRouter's names say which.
        if price and (price != {"input": 0} or name.endswith(":free")):
            found[name] = price
    return found
