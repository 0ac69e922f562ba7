//! Every call to Envoy.
//!
//! The SDK panics when a header map or a body is no longer there, which a race with a reset can always cause, and a
//! panic ends every stream on the worker. The calls that change them therefore go to the ABI directly.

use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType, MetricType};

use crate::config::Millis;
use crate::filters::{Buffer, HeaderMap, Host};
use crate::store::{Meter, StatKind, Store};
use crate::syntax::http::Headers;
use crate::syntax::message::{Callout, Reply};

const OK: u32 = 0;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_set_buffer_bytes(buffer: BufferType, start: usize, length: usize, data: *const u8, size: usize) -> u32;
    fn proxy_set_header_map_pairs(map: MapType, data: *const u8, size: usize) -> u32;
    fn proxy_replace_header_map_value(
        map: MapType,
        name: *const u8,
        length: usize,
        value: *const u8,
        size: usize,
    ) -> u32;
    fn proxy_remove_header_map_value(map: MapType, name: *const u8, length: usize) -> u32;
}

/// The proxy-wasm host.
pub(crate) struct Envoy;

impl Host for Envoy {
    /// `Instant` hides its value, and workers must compare theirs.
    fn monotonic_ms(&self) -> Millis {
        // SAFETY: the call only returns a number.
        unsafe { wasi::clock_time_get(wasi::CLOCKID_MONOTONIC, 1) }.unwrap_or(0) / 1_000_000
    }

    fn unix_ms(&self) -> u64 {
        let wall = hostcalls::get_current_time().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        wall.unwrap_or_default().as_millis() as u64
    }

    fn random(&self) -> Option<u64> {
        getrandom::u64().ok()
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn enter(&self, context: u32) -> bool {
        hostcalls::set_effective_context(context).is_ok()
    }

    fn tick_in(&self, delay: Millis) {
        let _ = hostcalls::set_tick_period(Duration::from_millis(delay));
    }

    fn done(&self) {
        let _ = hostcalls::done();
    }

    fn headers(&self, map: HeaderMap) -> Headers {
        hostcalls::get_map_bytes(map_type(map)).unwrap_or_default()
    }

    fn set_headers(&self, map: HeaderMap, headers: &Headers) {
        let size = headers.iter().map(|(name, value)| name.len() + value.len() + 10).sum::<usize>() + 4;
        let mut data = Vec::with_capacity(size);
        data.extend((headers.len() as u32).to_le_bytes());
        for (name, value) in headers {
            data.extend((name.len() as u32).to_le_bytes());
            data.extend((value.len() as u32).to_le_bytes());
        }
        for part in headers.iter().flat_map(|(name, value)| [name.as_bytes(), value]) {
            data.extend_from_slice(part);
            data.push(0);
        }
        // SAFETY: here and below, the host only reads from live slices of the given lengths.
        unsafe { proxy_set_header_map_pairs(map_type(map), data.as_ptr(), data.len()) };
    }

    fn set_response_header(&self, name: &str, value: &[u8]) {
        let map = MapType::HttpResponseHeaders;
        unsafe { proxy_replace_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
    }

    fn remove_response_header(&self, name: &str) {
        unsafe { proxy_remove_header_map_value(MapType::HttpResponseHeaders, name.as_ptr(), name.len()) };
    }

    fn bytes(&self, buffer: Buffer, start: usize, length: usize) -> Vec<u8> {
        (length > 0)
            .then(|| hostcalls::get_buffer(buffer_type(buffer), start, length).ok()?)
            .flatten()
            .unwrap_or_default()
    }

    fn replace_bytes(&self, buffer: Buffer, bytes: &[u8]) -> bool {
        unsafe { proxy_set_buffer_bytes(buffer_type(buffer), 0, usize::MAX, bytes.as_ptr(), bytes.len()) == OK }
    }

    fn append_bytes(&self, buffer: Buffer, bytes: &[u8]) -> bool {
        unsafe { proxy_set_buffer_bytes(buffer_type(buffer), usize::MAX, 0, bytes.as_ptr(), bytes.len()) == OK }
    }

    fn property(&self, path: Vec<&str>) -> Option<Vec<u8>> {
        hostcalls::get_property(path).ok().flatten()
    }

    /// The access log reads it as `%FILTER_STATE(wasm.fusebox_log:PLAIN)%`.
    fn set_log_line(&self, line: &[u8]) {
        self.set_filter_state("fusebox_log", line);
    }

    fn set_filter_state(&self, name: &str, value: &[u8]) {
        let _ = hostcalls::set_property(vec![name], Some(value));
    }

    fn write_downstream(&self, bytes: &[u8]) {
        if self.append_bytes(Buffer::Downstream, bytes) {
            let _ = hostcalls::resume_downstream();
        }
    }

    fn resume_request(&self) {
        let _ = hostcalls::resume_http_request();
    }

    fn resume_response(&self) {
        let _ = hostcalls::resume_http_response();
    }

    fn reset_response(&self) {
        let _ = hostcalls::reset_http_response();
    }

    fn send_reply(&self, reply: &Reply) {
        let _ = hostcalls::send_http_response(reply.status.into(), as_text(&reply.headers), Some(&reply.body));
    }

    fn dispatch(&self, callout: &Callout) -> Option<u32> {
        let headers = as_text(&callout.request.headers);
        let timeout = Duration::from_millis(callout.timeout);
        hostcalls::dispatch_http_call(&callout.cluster, headers, Some(&callout.request.body), Vec::new(), timeout).ok()
    }
}

fn map_type(map: HeaderMap) -> MapType {
    match map {
        HeaderMap::Request => MapType::HttpRequestHeaders,
        HeaderMap::RequestTrailers => MapType::HttpRequestTrailers,
        HeaderMap::Response => MapType::HttpResponseHeaders,
        HeaderMap::CalloutResponse => MapType::HttpCallResponseHeaders,
    }
}

fn buffer_type(buffer: Buffer) -> BufferType {
    match buffer {
        Buffer::Configuration => BufferType::PluginConfiguration,
        Buffer::Request => BufferType::HttpRequestBody,
        Buffer::Response => BufferType::HttpResponseBody,
        Buffer::CalloutResponse => BufferType::HttpCallResponseBody,
        Buffer::Downstream => BufferType::DownstreamData,
        Buffer::Upstream => BufferType::UpstreamData,
    }
}

/// The SDK takes only text here, so a value that is not UTF-8 is left out.
fn as_text(headers: &Headers) -> Vec<(&str, &str)> {
    headers.iter().filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value).ok()?))).collect()
}

impl Store for Envoy {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        let (value, version) = hostcalls::get_shared_data(key).ok()?;
        Some((value.unwrap_or_default(), version?))
    }

    fn put(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        // No version would overwrite blindly. A made-up one creates an absent key and is refused by a present one.
        hostcalls::set_shared_data(key, Some(value), Some(version.unwrap_or(u32::MAX))).is_ok()
    }
}

impl Meter for Envoy {
    fn define(&self, kind: StatKind, name: &str) -> u32 {
        let kind = match kind {
            StatKind::Counter => MetricType::Counter,
            StatKind::Gauge => MetricType::Gauge,
            StatKind::Histogram => MetricType::Histogram,
        };
        hostcalls::define_metric(kind, name).unwrap_or(0)
    }

    fn add(&self, id: u32, amount: i64) {
        let _ = hostcalls::increment_metric(id, amount);
    }

    fn record(&self, id: u32, value: u64) {
        let _ = hostcalls::record_metric(id, value);
    }

    fn read(&self, id: u32) -> u64 {
        hostcalls::get_metric(id).unwrap_or(0)
    }
}
