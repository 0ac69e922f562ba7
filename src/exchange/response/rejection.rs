//! The provider's error that a client gets if no target answers, because the client can do something about it.

use crate::config::Fault;
use crate::syntax::message::Reply;

#[derive(Default)]
pub(crate) struct Rejection(Option<(Fault, Reply)>);

fn is_of_one_host(fault: Fault) -> bool {
    matches!(fault, Fault::UnservedApi | Fault::UnknownModel)
}

impl Rejection {
    /// The first one stands. The exceptions are what one host lacks, which says least, and another full window.
    pub(crate) fn offer(&mut self, fault: Fault, reply: Reply) {
        let gives_way = |held: Fault| is_of_one_host(held) || (held == Fault::ContextWindow && fault == held);
        if self.0.as_ref().is_none_or(|(held, _)| gives_way(*held)) {
            self.0 = Some((fault, reply));
        }
    }

    /// Whether it stands whatever became of the other targets.
    pub(crate) fn is_actionable(&self) -> bool {
        self.0.as_ref().is_some_and(|(fault, _)| !is_of_one_host(*fault))
    }

    /// `request_is_to_blame` says that no target failed for a reason of its own.
    pub(crate) fn take(&mut self, request_is_to_blame: bool) -> Option<Reply> {
        let stands = self.is_actionable() || request_is_to_blame;
        self.0.take().filter(|_| stands).map(|(_, reply)| reply)
    }
}
