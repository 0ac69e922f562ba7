//! The callback that is running, which may act on other contexts than its own.

use super::host::Host;
use super::role::Proceed;
use crate::syntax::message::Reply;

pub(crate) struct Callback {
    /// The context that Envoy called.
    pub context: u32,
    /// The context that calls to the host act on.
    effective: u32,
    pub proceed: Proceed,
    /// The context is being destroyed, perhaps with its whole worker.
    pub is_closing: bool,
    /// After a local reply, on whichever stream, Envoy pauses this context whatever the callback returns.
    pub has_replied: bool,
}

impl Callback {
    pub(crate) fn new(context: u32) -> Self {
        Self { context, effective: context, proceed: Proceed::Pause, is_closing: false, has_replied: false }
    }

    pub(crate) fn closing(context: u32) -> Self {
        Self { is_closing: true, ..Self::new(context) }
    }

    /// For a callback whose return value lets nothing go on, so that every context has to be resumed.
    pub(crate) fn detached() -> Self {
        Self::new(u32::MAX)
    }

    /// False if that context is gone.
    pub(crate) fn enter(&mut self, host: &dyn Host, context: u32) -> bool {
        let entered = self.effective == context || host.enter(context);
        if entered {
            self.effective = context;
        }
        entered
    }

    pub(crate) fn restore_context(&mut self, host: &dyn Host) {
        self.enter(host, self.context);
    }

    /// Answers the effective context with a local reply.
    pub(crate) fn send_reply(&mut self, host: &dyn Host, reply: &Reply) {
        self.has_replied = true;
        host.send_reply(reply);
    }

    /// Lets the effective context go on. The callback's own goes on by its return value, and any other is resumed.
    pub(crate) fn let_go(&mut self, resume: impl FnOnce()) {
        if self.effective == self.context { self.proceed = Proceed::Continue } else { resume() }
    }
}
