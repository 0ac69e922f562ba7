//! The cache marks of a translated request. OpenAI's APIs cache without being asked, so most of their clients set none.

use crate::config::Kind;
use crate::syntax::compose::put;
use crate::syntax::json::Json;
use crate::translate::conversation::Conversation;
use crate::translate::conversation::history::{Role, Turn};
use crate::translate::conversation::part::Part;

pub(crate) const MARK: &str = r#"{"type":"ephemeral"}"#;
const MOST_MARKS: usize = 4;

/// Keeps the client's own marks, or else marks the system prompt and the history's end. Returns true where the
/// request's own `cache_control` is to do the latter, which only Anthropic itself takes.
pub(crate) fn place_marks(turns: &mut [Turn], conversation: &mut Conversation, kind: Kind) -> bool {
    if keep_last_marks(turns, conversation) > 0 || !(kind == Kind::Anthropic || kind.is_cloud()) {
        return false;
    }
    let mark = || Part::CacheMark(Json::new(MARK));
    if let Some(system) = turns.first_mut().filter(|turn| turn.role == Role::System) {
        system.parts.push(mark());
    }
    if let Some(last) = turns.last_mut().filter(|turn| kind.is_cloud() && turn.role != Role::System) {
        match last.parts.iter_mut().rfind(|part| matches!(part, Part::Call(_))) {
            Some(Part::Call(call)) => call.result.push(mark()),
            _ if last.role == Role::User => last.parts.push(mark()),
            _ => {}
        }
    }
    !kind.is_cloud()
}

/// Claude refuses more than four, and a later mark covers all before it. Returns how many there were.
fn keep_last_marks(turns: &mut [Turn], conversation: &mut Conversation) -> usize {
    let mut found = 0;
    let mut keep = |mark: &mut Json| {
        found += 1;
        if found > MOST_MARKS {
            *mark = Json::default();
        }
    };
    for part in turns.iter_mut().rev().flat_map(|turn| turn.parts.iter_mut().rev()) {
        match part {
            Part::CacheMark(mark) => keep(mark),
            Part::Call(call) => call.result.iter_mut().rev().filter_map(Part::cache_mark).for_each(&mut keep),
            _ => {}
        }
    }
    conversation.tools.cache_marks().for_each(&mut keep);
    if found > MOST_MARKS {
        conversation.changes.changed("cache_control");
    }
    found
}

/// `out` ends with the block, unless that was blank and so left out. A block takes one mark.
pub(crate) fn mark_last_block(out: &mut String, mark: Json) {
    let is_marked = out.strip_suffix('}').is_some_and(|block| block.ends_with(mark.raw()));
    if mark.is_object() && out.ends_with('}') && !is_marked {
        out.pop();
        put!(out, r#","cache_control":{}}}"#, mark.raw());
    }
}
