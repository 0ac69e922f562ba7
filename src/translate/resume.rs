//! How a model is asked to go on with an answer that broke off.

use super::last_words::{is_distinct, last_words};
use super::sent::{Sent, SentCall};
use crate::provider::kinds::Prefill;
use crate::syntax::compose::escape;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ResumeMethod {
    #[default]
    Instruct,
    /// The second and last request to one target, in firmer words.
    Insist,
    Prefill(Prefill),
}

impl ResumeMethod {
    /// The target's own method, unless `sent` needs an instruction. A prefill cannot hold a call or ask for one.
    pub(crate) fn for_sent(self, sent: &Sent) -> Self {
        let is_text = sent.has_text() && !sent.awaits_call() && sent.calls().is_empty();
        if self.prefill().is_some() && !is_text { Self::Instruct } else { self }
    }

    pub(crate) fn prefill(self) -> Option<Prefill> {
        if let Self::Prefill(prefill) = self { Some(prefill) } else { None }
    }
}

/// What a request gains when it asks for a continuation.
pub enum Continuation<'s> {
    /// The client has nothing but reasoning, so the request stays as it is.
    Afresh,
    /// An escaped addition to the system prompt, for a text so short that even an apology might begin with it.
    BeginWith(String),
    /// An assistant's turn, which the model goes on with.
    Prefill(&'s str, Prefill),
    /// An assistant's turn, and then a user's.
    Instruct { said: &'s str, instruction: String },
}

impl<'s> Continuation<'s> {
    pub(crate) fn of(sent: &'s Sent, method: ResumeMethod) -> Self {
        match (sent.calls().split_last(), method.for_sent(sent)) {
            (Some((call, earlier)), _) => {
                let said = if call.arguments.trim().is_empty() { &call.name } else { &call.arguments };
                Self::Instruct { said, instruction: call_instruction(call, earlier, method) }
            }
            (None, _) if !sent.has_text() => Self::Afresh,
            (None, ResumeMethod::Prefill(prefill)) if prefill.is_trimmed() => {
                Self::Prefill(sent.text().trim_end(), prefill)
            }
            (None, ResumeMethod::Prefill(prefill)) => Self::Prefill(sent.text(), prefill),
            (None, method) if !is_distinct(sent.text()) => Self::BeginWith(escape(&beginning(sent.text(), method))),
            (None, method) => Self::Instruct { said: sent.text(), instruction: text_instruction(sent, method) },
        }
    }
}

/// Whether the request must give up its output format, under which a model can only write a document from its start.
pub(crate) fn needs_free_form(sent: &Sent, method: ResumeMethod) -> bool {
    let goes_on = match method.for_sent(sent) {
        ResumeMethod::Prefill(_) => true,
        ResumeMethod::Instruct => is_distinct(sent.text()),
        ResumeMethod::Insist => false,
    };
    goes_on && sent.is_json()
}

fn beginning(text: &str, method: ResumeMethod) -> String {
    let reason = if method == ResumeMethod::Insist { "A program rejects any other beginning. " } else { "" };
    format!("{reason}Your reply must begin with exactly the text below, and go on from there:\n\n{}", text.trim())
}

fn text_instruction(sent: &Sent, method: ResumeMethod) -> String {
    let request = match method {
        ResumeMethod::Insist if sent.is_json() => {
            "Write the whole JSON again. Copy what you had written exactly, and then complete it. Your copy must lead \
            up to these characters:"
        }
        ResumeMethod::Insist => {
            "Your next message is joined to it by a program, so it must begin with an exact copy of the words below, \
            with nothing before them, and then carry on to the end of the reply. The words are:"
        }
        _ => {
            "Continue it from exactly where it stopped, in the same language and format. Do not start again, apologise \
            or comment. Begin by repeating its last words, then go on. They are:"
        }
    };
    let moment = if sent.awaits_call() { " just before a tool call, which you must still make" } else { "" };
    format!("Your reply was cut off{moment}. {request}\n\n{}", last_words(sent.text()))
}

fn call_instruction(call: &SentCall, earlier: &[SentCall], method: ResumeMethod) -> String {
    let made = earlier.iter().map(|call| format!("You have already called {} with {}\n", call.name, call.arguments));
    let firmness = if method == ResumeMethod::Insist { ", character for character, or the call is lost" } else { "" };
    let beginning = match call.arguments.trim() {
        "" => String::new(),
        arguments => format!(" Its arguments must begin with an exact copy of this text{firmness}:\n\n{arguments}"),
    };
    let made: String = made.collect();
    format!(
        "{made}Your call of the tool {} was cut off. Make that call again, and no earlier one.{beginning}",
        call.name
    )
}
