//! A request written in another API. It is kept for the request's further attempts, since writing it takes time.

use std::sync::{Arc, Mutex};

use super::registry::protocol;
use super::request::Request;
use crate::config::{Api, Kind};
use crate::provider::kinds::Prefill;
use crate::syntax::fields::Fields;
use crate::translate::author::{Author, Recipient};
use crate::translate::changes::Changes;
use crate::translate::conversation::tools::{ClientTools, LONGEST_TOOLS};
use crate::translate::skip::Skip;

/// The most that is translated of a field that holds an output schema.
const LONGEST_SCHEMA: usize = 1 << 20;

pub(crate) struct Translation {
    /// Every field but `model` and `stream`, for a model that takes all that its API has.
    pub fields: Fields<'static>,
    pub changes: Changes,
    pub tools: Arc<ClientTools>,
    pub shows_reasoning: bool,
}

/// All that a translation depends on, beside the request and the API. It does not depend on the model.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Dialect {
    kind: Kind,
    prefill: Option<Prefill>,
    /// Whose reasoning is kept, where the history has any that a provider of another API wrote.
    author: Option<Author>,
}

type Outcome = Result<Arc<Translation>, Skip>;

/// The latest in each API.
#[derive(Default)]
pub(super) struct Translations(Mutex<Vec<(Api, Dialect, Outcome)>>);

impl Request {
    pub(crate) fn translation(&self, api: Api, to: &Recipient) -> Outcome {
        let author = (to.takes_reasoning && self.has_tags()).then_some(to.author);
        let dialect = Dialect { kind: to.target.provider.kind, prefill: protocol(api).prefill(to.target), author };
        let Ok(mut kept) = self.translations.0.try_lock() else { return self.translate(api, to) };
        if let Some((.., outcome)) = kept.iter().find(|(known, known_as, _)| (*known, *known_as) == (api, dialect)) {
            return outcome.clone();
        }
        kept.retain(|(known, ..)| *known != api);
        let outcome = self.translate(api, to);
        kept.push((api, dialect, outcome.clone()));
        outcome
    }

    pub(crate) fn translated_bytes(&self) -> usize {
        let Ok(kept) = self.translations.0.try_lock() else { return 0 };
        kept.iter().flat_map(|(.., outcome)| outcome).map(|translation| translation.fields.size()).sum()
    }

    pub(crate) fn forget_translations(&self) {
        if let Ok(mut kept) = self.translations.0.try_lock() {
            kept.clear();
        }
    }

    fn translate(&self, api: Api, to: &Recipient) -> Outcome {
        let (reader, writer) =
            self.protocol().translator().zip(protocol(api).translator()).ok_or_else(|| Skip::unsupported("model"))?;
        self.check_schema_sizes()?;
        let mut conversation = reader.read_request(self.body())?;
        conversation.tools.check(&conversation.tool_choice)?;
        if conversation.history.turns.is_empty() {
            let history = self.protocol().facts().history_field;
            return Err(Skip::invalid(history, "must hold a message that is not blank"));
        }
        let fields = writer.write_request(&mut conversation, to)?;
        Ok(Arc::new(Translation {
            fields,
            tools: Arc::new(conversation.tools.as_the_client_knows_them()),
            shows_reasoning: !conversation.hides_reasoning,
            changes: conversation.changes,
        }))
    }

    fn check_schema_sizes(&self) -> Result<(), Skip> {
        let size_of = |name| self.body().field(name).raw().len();
        let formats = self.protocol().facts().layout.format.first().copied().into_iter().chain(["output_format"]);
        if let Some(name) = formats.into_iter().find(|name| size_of(name) > LONGEST_SCHEMA) {
            return Err(Skip::invalid(name, "is past the 1 MiB of an output schema that is translated"));
        }
        if size_of("tools") > LONGEST_TOOLS {
            return Err(Skip::invalid("tools", "is past the 4 MiB of tools that are translated"));
        }
        Ok(())
    }
}
