//! The plugin configuration: it is refused with a message, or every request made from it is well formed.

#![no_main]

use fusebox::api::headers::upstream_headers;
use fusebox::config::{Api, Config};
use fusebox_fuzz::{body_for, is_object, path_for, request, without_bom};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let config = match Config::parse(input) {
        Ok(config) => config,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    assert!(is_object(without_bom(input)));
    for route in config.routes.values() {
        assert!((1..=route.targets.len()).contains(&route.max_targets) && route.deadline > 0);
        assert!(route.targets.iter().all(|stop| config.targets.contains_key(&stop.target.name) && stop.weight >= 0.0));
    }
    let request = request(Api::Chat, true, false);
    for target in config.targets.values() {
        assert!(target.breaker.recovery_timeout <= target.breaker.max_recovery_timeout);
        assert!(is_object(&body_for(&request, target, None)));
        let path = path_for(&request, target, None, None);
        assert!(path.starts_with('/') && !path.bytes().any(|byte| byte <= b' '), "{path:?}");
        for (name, value) in upstream_headers(&Vec::new(), Api::Chat, &target.provider, Some("key")) {
            assert!(!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':'));
            assert!(!value.iter().any(u8::is_ascii_control));
        }
    }
});
