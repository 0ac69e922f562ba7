//! The callout carrier: the filter's own HTTP call. It works anywhere, but shows nothing until the reply is complete.

use super::action::Action;
use super::contract::{Abilities, Cancel, CarrierSpec, ProviderRequest};
use crate::exchange::request::ClientRequest;
use crate::syntax::message::Callout;

pub(crate) const SPEC: CarrierSpec = CarrierSpec {
    abilities: Abilities {
        streams_live: false,
        cancel: Cancel::Never,
        survives_reset: true,
        is_client_response: false,
    },
    send,
};

fn send(id: u32, request: ProviderRequest, client: &ClientRequest, actions: &mut Vec<Action>) {
    let cluster = request.provider.cluster.clone();
    let timeout = request.timeout;
    actions.push(Action::SendCallout(
        id,
        Callout { cluster, request: request.into_outbound(None, &client.body), timeout },
    ));
}
