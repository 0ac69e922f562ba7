//! The ways in which an attempt's bytes move through Envoy. A carrier knows nothing of policy.
//!
//! To add one, give it a file with a `CarrierSpec`, a variant of `Carrier`, a line in `spec` below, and its turn in
//! `Transport::choose`.

mod action;
mod callout;
mod contract;
mod direct;
mod lanes;
mod origin;
mod pipe;
mod transport;

pub(crate) use self::action::{Action, CalloutId, Carrier, LaneId, Reading};
use self::contract::CarrierSpec;
pub(crate) use self::contract::{Abilities, Cancel, EXCHANGE_HEADER, ProviderRequest, TIMER_SLACK, get};
pub(crate) use self::direct::SHARED_ROUTE_PREFIX;
pub(crate) use self::origin::Origin;
pub(crate) use self::pipe::PIPE_REQUEST_BODY;
pub(crate) use self::transport::{EdgeResponse, Transport};
use super::context::EventContext;
use super::request::ClientRequest;

impl Carrier {
    fn spec(self) -> (&'static CarrierSpec, u32) {
        match self {
            Self::Direct => (&direct::SPEC, 0),
            Self::Lane(lane) => (&lanes::SPEC, lane),
            Self::Callout(id) => (&callout::SPEC, id),
        }
    }

    pub(super) fn abilities(self) -> Abilities {
        self.spec().0.abilities
    }

    /// A lane is a request apart from the client's. It has its own span, and outlives the client's stream.
    pub(crate) fn lane(self) -> Option<LaneId> {
        match self {
            Self::Lane(lane) => Some(lane),
            _ => None,
        }
    }

    pub(super) fn send(self, request: ProviderRequest, client: &ClientRequest, cx: &mut EventContext) {
        let (spec, id) = self.spec();
        (spec.send)(id, request, client, &mut cx.actions);
    }
}
