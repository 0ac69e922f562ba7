"""The catalog's models for speech, images, rerank and moderation, from the table in litellm."""

from typing import Any

# By litellm's mode.
TASKS = {
    "audio_transcription": "transcriptions",
    "audio_speech": "speech",
    "image_generation": "images",
    "image_edit": "images",
    "rerank": "rerank",
    "moderation": "moderations",
}
MILLION = 1_000_000


def task_price(source: dict[str, Any]) -> dict[str, float] | None:
    """None where the price goes by pixels or steps, or is a zero that may only mean that nobody knew it."""

    def cost(*names: str, times: int = 1) -> float:
        return next((round(source[name] * times, 9) for name in names if source.get(name)), 0)

    def priced(**prices: float) -> dict[str, float] | None:
        return {name: price for name, price in prices.items() if price} or None

    text_in = cost("input_cost_per_token", times=MILLION)
    text_out = cost("output_cost_per_token", times=MILLION)
    media_in = cost("input_cost_per_audio_token", "input_cost_per_image_token", times=MILLION)
    media_out = cost("output_cost_per_audio_token", "output_cost_per_image_token", times=MILLION)
    if media_in or media_out:
        cached = cost("cache_read_input_token_cost", times=MILLION)
        output = text_out or media_out
        return priced(input=text_in, output=output, cached_input=cached, media_input=media_in, media_output=media_out)
    return {
        "transcriptions": priced(per_minute=cost("input_cost_per_second", times=60)),
        "speech": priced(per_million_characters=cost("input_cost_per_character", times=MILLION)),
        "images": priced(per_image=cost("output_cost_per_image", "input_cost_per_image")),
        "rerank": priced(per_request=cost("input_cost_per_query")) or priced(input=text_in),
        "moderations": {"input": text_in} if "input_cost_per_token" in source else None,
    }[TASKS[source["mode"]]]
