"""Prints src/catalog/models.json. `make catalog` runs it.

Prices of text come from genai-prices. Other prices, limits, abilities and retirement dates come from the table in
litellm, which is only read as a file. Where that table is silent, `lacks_of` adds what the vendors document.
"""

import json
import re
from collections.abc import Iterator
from importlib.metadata import distribution
from typing import Any

from catalog_prices import TODAY, prices
from catalog_tasks import TASKS, task_price

Entry = dict[str, Any]

# For each list, its providers in litellm. A model that two of them have takes the first one's facts.
LISTS = {
    "anthropic": ["anthropic"],
    "aws": ["bedrock_converse", "bedrock"],
    "azure": ["azure"],
    "cerebras": ["cerebras"],
    "cohere": ["cohere"],
    "deepseek": ["deepseek"],
    "fireworks": ["fireworks_ai"],
    "google": ["gemini", "vertex_ai-language-models", "vertex_ai-anthropic_models"],
    "groq": ["groq"],
    "jina": ["jina_ai"],
    "mistral": ["mistral"],
    "openai": ["openai"],
    "openrouter": ["openrouter"],
    "together": ["together_ai"],
    "x-ai": ["xai"],
}
# litellm lists prices by region and by commitment as if they were models.
LISTS_WITH_PLAIN_NAMES = ["aws", "azure", "openai"]
TEXT_MODES = ["chat", "responses", "embedding"]
LISTS_WITHOUT_TEXT = ["cohere", "jina"]
# These serve images and speech only in APIs of their own, where the prices are those of tokens.
LISTS_WITHOUT_TASKS = ["aws", "google"]
EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
LICENCES = {"genai-prices": "licenses/LICENSE", "litellm": "licenses/LICENSE"}


def lacks_of(list_name: str, name: str, source: Entry) -> Iterator[str]:
    """A missing flag is no proof, and a wrong entry keeps requests from a model. So most need a plain `false`."""

    def says(flag: str) -> bool | None:
        said: bool | None = source.get(f"supports_{flag}")
        return said

    is_openai = list_name in ("openai", "azure")
    is_claude = "claude" in name and list_name != "openrouter"
    inputs = source.get("supported_modalities")
    is_blind = says("vision") is False or (inputs is not None and "image" not in inputs and not says("vision"))
    lacks = {
        "images": is_blind,
        "pdf": says("pdf_input") is False or (is_blind and not says("pdf_input")),
        "audio": is_claude or (inputs is not None and "audio" not in inputs and not says("audio_input")),
        "tools": says("function_calling") is False,
        "forced_tools": says("forced_tool_use") is False or says("tool_choice") is False,
        "json_schema": list_name == "deepseek",
        "chat": is_openai and source["mode"] == "responses",
        "tools_in_chat": is_openai and re.match(r"gpt-(5\.[6-9]|[6-9])", name) is not None,
        "sampling": says("sampling_params") is False or (is_openai and bool(says("reasoning"))),
        "stop": says("stop_sequences") is False or (is_openai and bool(says("reasoning"))),
        "verbosity": is_openai and not says("reasoning"),
        "effort": not (says("output_config") or says("adaptive_thinking")) if is_claude else not says("reasoning"),
        "adaptive_thinking": is_claude and not says("adaptive_thinking"),
        "thinking_budget": is_claude
        and (not says("reasoning") or (bool(says("adaptive_thinking")) and not says("legacy_thinking"))),
        "system_messages": is_claude and not says("mid_conversation_system"),
    }
    return (ability for ability, is_lacking in lacks.items() if is_lacking)


def efforts_of(source: Entry) -> list[str] | None:
    """None where no level is known to be refused."""
    listed = source.get("reasoning_effort_levels") or EFFORTS
    levels = [it for it in EFFORTS if it in listed and source.get(f"supports_{it}_reasoning_effort") is not False]
    return levels if levels != EFFORTS else None


def plain_name(key: str, source: Entry) -> str:
    return key.removeprefix(f"{source['litellm_provider']}/").removeprefix("vertex_ai/").lower()


def facts_of(list_name: str, name: str, source: Entry) -> Entry:
    facts = {
        "retires": source.get("deprecation_date"),
        "successor": plain_name(source.get("successor_model", ""), source) if "deprecation_date" in source else None,
    }
    if source["mode"] == "embedding":
        facts["embeds"] = True
    elif source["mode"] in TASKS:
        facts = {"price": task_price(source), "task": TASKS[source["mode"]], **facts}
    else:
        facts["context_window"] = source.get("max_input_tokens")
        facts["output_limit"] = source.get("max_output_tokens")
        # Some entries have limits alone.
        if "supports_function_calling" in source:
            facts["lacks"] = list(lacks_of(list_name, name, source))
            facts["efforts"] = efforts_of(source)
            # For the other models, the kind of provider decides.
            if "claude" in name and source.get("supports_assistant_prefill"):
                facts["takes_prefill"] = True
    return {key: value for key, value in facts.items() if value not in (None, "")}


def models_of(list_name: str, table: dict[str, Entry]) -> dict[str, Entry]:
    models: dict[str, Entry] = {}
    has_text = list_name not in LISTS_WITHOUT_TEXT
    modes = [*(TEXT_MODES if has_text else []), *([] if list_name in LISTS_WITHOUT_TASKS else TASKS)]
    for provider in LISTS[list_name]:
        for key, source in table.items():
            if source.get("litellm_provider") == provider and source.get("mode") in modes:
                name = plain_name(key, source)
                is_price_by_size = re.search(r"\d-x-\d+/", name)
                if not is_price_by_size and ("/" not in name or list_name not in LISTS_WITH_PLAIN_NAMES):
                    models.setdefault(name, facts_of(list_name, name, source))
    for name, price in (prices(list_name) if has_text else {}).items():
        models[name] = {"price": price, **models.get(name, {})}
    return {name: model for name, model in sorted(models.items()) if model}


def main() -> None:
    path = distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    table = json.loads(path.read_text())
    licences = {name: distribution(name).read_text(file) or "" for name, file in LICENCES.items()}
    assert all("MIT License" in text for text in licences.values()), "a source's licence has changed"
    source = " and ".join(f"{name} {distribution(name).version}" for name in LICENCES)
    head = json.dumps({"source": source, "date": str(TODAY.date()), "licences": licences})

    def lines_of(list_name: str) -> str:
        models = models_of(list_name, table).items()
        return ",\n".join(f"{json.dumps(name)}:{json.dumps(model, separators=(',', ':'))}" for name, model in models)

    lists = ",\n".join(f'"{name}":{{\n{lines_of(name)}\n}}' for name in LISTS)
    print(f'{head.removesuffix("}")}, "lists": {{\n{lists}\n}}}}')


if __name__ == "__main__":
    main()
