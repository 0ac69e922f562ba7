//! The ways in which an attempt's bytes move through Envoy. A carrier knows nothing of policy.
//!
//! To add one, give it a file with a `CarrierSpec`, a variant of `Carrier`, a line in `spec` below, and its turn in
//! `Transport::choose`.

mod action;
mod callout;
mod contract;
mod direct;
mod lanes;
mod pipe;
mod relay;
mod transport;

pub use self::action::{Action, CalloutId, Carrier, LaneId, Reading};
use self::contract::CarrierSpec;
pub use self::contract::{Abilities, Cancel, ProviderRequest, TIMER_SLACK};
pub use self::direct::SHARED_ROUTE_PREFIX;
pub use self::pipe::PIPE_REQUEST_BODY;
pub use self::relay::{COMMITTED_HEADER, EXCHANGE_HEADER};
pub use self::transport::{EdgeResponse, Transport};
use super::context::EventContext;
use super::request::ClientRequest;

impl Carrier {
    fn spec(self) -> (&'static CarrierSpec, u32) {
        match self {
            Self::Direct => (&direct::SPEC, 0),
            Self::Lane(lane) => (&relay::SPEC, lane),
            Self::CalloutLane(lane) => (&lanes::SPEC, lane),
            Self::Callout(id) => (&callout::SPEC, id),
        }
    }

    pub(super) fn abilities(self) -> Abilities {
        self.spec().0.abilities
    }

    /// Its lane, if that is a request apart from the client's: one with its own span, which outlives the client's stream.
    pub(crate) fn detached_lane(self) -> Option<LaneId> {
        match self {
            Self::CalloutLane(lane) => Some(lane),
            _ => None,
        }
    }

    pub(super) fn send(self, request: ProviderRequest, client: &ClientRequest, cx: &mut EventContext) {
        let (spec, id) = self.spec();
        (spec.send)(id, request, client, &mut cx.actions);
    }
}
