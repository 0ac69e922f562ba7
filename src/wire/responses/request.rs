//! What a Responses request asks for.

use crate::wire::syntax::body::JsonBody;
use crate::wire::syntax::json::Json;

pub fn is_stateful(body: &JsonBody) -> bool {
    let stored_item = |item: Json| {
        let [kind, id, role, encrypted, content] = item.pick(["type", "id", "role", "encrypted_content", "content"]);
        let only_an_id = kind.is("item_reference") || kind.is("reasoning") || (kind.is_null() && role.is_null());
        encrypted.is_set()
            || (id.is_set() && only_an_id && !content.is_set())
            || content.any(|part| part.get("file_id").is_set())
    };
    let stored_tool = |tool: Json| {
        let [stores, container] = tool.pick(["vector_store_ids", "container"]);
        stores.is_set() || container.is_string() || container.get("file_ids").is_set()
    };
    ["previous_response_id", "conversation", "prompt"].iter().any(|name| body.field(name).is_set())
        || body.field("input").any(stored_item)
        || body.field("tools").any(stored_tool)
}
