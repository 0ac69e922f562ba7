//! Fitting a request to its target: what is known ahead, what a refusal leads to, and what the gateway does itself.

mod known;
mod mends;
mod replies;

use fusebox::config::Api;
use serde_json::{Value, json};

use super::translation::{Destination, route};

/// A target that comes second in its route, so that no request was written for it.
fn fallback(provider: Value, target: Value) -> Destination {
    let first = (json!({"apis": [Api::Chat, Api::Responses, Api::Messages]}), json!({"model": "first"}));
    let [_, second] = route([first, (provider, target)], Value::Null);
    second
}

fn vendor(kind: &str, model: &str) -> Destination {
    fallback(json!({"kind": kind}), json!({"model": model}))
}

/// A server and a model that nothing is known of.
fn stranger(api: Api) -> Destination {
    fallback(json!({"apis": [api]}), Value::Null)
}

fn weather_tool() -> Value {
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    json!({"type": "function", "function": {"name": "weather", "parameters": parameters}})
}

fn forcing_weather() -> Value {
    json!({"tools": [weather_tool()], "tool_choice": {"type": "function", "function": {"name": "weather"}}})
}

fn with_schema(schema: Value) -> Value {
    json!({"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "strict": true, "schema": schema}}})
}

fn city_schema() -> Value {
    let properties = json!({"city": {"type": "string"}});
    json!({"type": "object", "properties": properties, "required": ["city"], "additionalProperties": false})
}

fn image_part() -> Value {
    json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgoAAAAA"}})
}

/// A Messages history whose screenshot the model has already seen.
fn old_screenshot() -> Value {
    let image =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgoAAAAA"}});
    json!([
        {"role": "user", "content": "Look"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": "screenshot", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": [image]}]},
        {"role": "assistant", "content": "It is a cat."},
        {"role": "user", "content": "Thanks"},
    ])
}
