//! What the release has in `fusebox::wire`.

use std::fmt::Debug;

use fusebox::config::{Api, Fault, Millis, Nanos, Provider, Target};
use fusebox::wire::resp::{Frame, Garbled, Tunnel, last_reply, push_command};
use fusebox::wire::{
    Failure, Flow, Forwarder, Gate, Headers, MAX_EVENT_BYTES, MAX_OPENING_BYTES, MAX_RESUMED_TEXT_BYTES, NoRest,
    ORIGIN_HEADERS, Opening, Pricer, Request, Rest, Sent, SimpleFacts, Usage, Verdict, api_at, as_stream, client_key,
    error_body, fallback_body, forwardable, header, is_compressed, is_event_stream, is_private_response_header, judge,
    models_body, redact, simple_body, speaks_for_origin, upstream_headers,
};

fn wire() {
    aliases! { Pricer = &dyn Fn(&Usage) -> Option<Nanos>, Headers = Vec<(String, Vec<u8>)> }
    constants! {
        MAX_OPENING_BYTES: usize, ORIGIN_HEADERS: &[&str], MAX_RESUMED_TEXT_BYTES: usize, MAX_EVENT_BYTES: usize,
    }
    functions! {
        error_body(Api, u16, &str, &str) -> Vec<u8>;
        fallback_body(&Request, &str, u64, u64) -> Option<Vec<u8>>;
        models_body(std::vec::IntoIter<&str>) -> Vec<u8>;
        simple_body(&[u8], &SimpleFacts) -> Vec<u8>;
        client_key(&Headers) -> Vec<&[u8]>;
        forwardable(&Headers, &[String]) -> Headers;
        header(&Headers, &str) -> Option<&[u8]>;
        is_compressed(&Headers) -> bool;
        is_event_stream(&Headers) -> bool;
        is_private_response_header(&str) -> bool;
        redact(&[u8], &str) -> Option<Vec<u8>>;
        speaks_for_origin(&str) -> bool;
        upstream_headers(&Headers, Api, &Provider, Option<&str>) -> Headers;
        judge(&Request, &Provider, u16, &Headers, &[u8], u64) -> Verdict;
        api_at(&str) -> Option<Api>;
        as_stream(&Request, &[u8]) -> Option<Vec<u8>>;
    }

    fields! { SimpleFacts:
        model: &str, latency_ms: u64, tokens: u64, cost: Option<Nanos>, circuit: &str, unix_ms: u64, fallback: bool,
    }

    fields! { Failure: fault: Fault, retry_after: Option<Millis> }
    traits! { Failure: Copy, Debug, Eq }
    constants! { Failure::BROKEN: Failure, Failure::UNUSABLE: Failure }

    variants! { Flow: Running, Finished, Broken(Failure) }
    traits! { Flow: Copy, Debug, Eq }

    functions! {
        Forwarder::new(&Request, bool) -> Forwarder;
        Forwarder::feed(&mut Forwarder, &Provider, &[u8], bool, Pricer) -> Option<Vec<u8>>;
        Forwarder::all_finished(&Forwarder) -> bool;
        Forwarder::flow(&Forwarder) -> Flow;
        Forwarder::usage(&Forwarder) -> Usage;
        Forwarder::dropped_events(&Forwarder) -> u64;
        Forwarder::output_events(&Forwarder) -> u64;
        Forwarder::forget_text(&mut Forwarder);
        Forwarder::held_bytes(&Forwarder) -> usize;
        Forwarder::sent(&Forwarder) -> Option<&Sent>;
        Forwarder::rest(&Forwarder, &Request, &Target, u16, &Headers, &[u8], u64) -> Result<Rest, NoRest>;
        Forwarder::splice(&Forwarder, &Rest, Option<Nanos>) -> Vec<u8>;
        Forwarder::error_event(&Forwarder, &str) -> Vec<u8>;
    }

    functions! {
        Gate::new(Api) -> Gate;
        Gate::feed(&mut Gate, &Provider, &[u8], bool) -> Opening;
        Gate::held_bytes(&Gate) -> usize;
        Gate::error_body(&Gate) -> &[u8];
    }

    variants! { Opening: Waiting, Output, Failed(Failure) }
    traits! { Opening: Copy, Debug, Eq }

    variants! { Verdict: Answer(Usage), Failed(Failure) }
    traits! { Verdict: Copy, Debug, Eq }

    functions! {
        Request::path_for(&Request, &Target, Option<&str>, bool) -> String;
        Request::parse(Api, Vec<u8>) -> Result<Request, String>;
        Request::api(&Request) -> Api;
        Request::model(&Request) -> Option<&str>;
        Request::is_stream(&Request) -> bool;
        Request::is_simple(&Request) -> bool;
        Request::size(&Request) -> usize;
        Request::is_resumable(&Request) -> bool;
        Request::is_stateful(&Request) -> bool;
        Request::leaves_state(&Request) -> bool;
        Request::runs_in_background(&Request) -> bool;
        Request::estimated_input_tokens(&Request) -> u64;
        Request::conversation_key(&Request) -> u64;
        Request::body_for(&Request, &Target, Option<&Sent>) -> Vec<u8>;
        Request::most_output_tokens(&Request, &Target) -> u64;
    }

    fields! { NoRest: failure: Failure, usage: Option<Usage> }
    traits! { NoRest: Debug }

    fields! { Rest: usage: Usage }
    traits! { Rest: Default }

    traits! { Sent: Default }
    functions! { Sent::text(&Sent) -> &str; }

    fields! { Usage: input: u64, cached_input: u64, cache_write: u64, output: u64, estimated: bool }
    traits! { Usage: Copy, Debug, Default, Eq }
    functions! { Usage::total(&Usage) -> u64; }
}

fn resp() {
    aliases! { Frame = redis_protocol::resp2::types::OwnedFrame }
    functions! {
        push_command(&mut Vec<u8>, &[&[u8]]);
        last_reply(&[u8]) -> Result<Frame, String>;
    }

    traits! { Garbled: Debug, Eq }

    traits! { Tunnel: Default }
    functions! {
        Tunnel::to_redis(&mut Tunnel, &[u8]) -> Result<Vec<u8>, Garbled>;
        Tunnel::to_caller(&mut Tunnel, &[u8]) -> Result<Vec<u8>, Garbled>;
    }
}
