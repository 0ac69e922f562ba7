//! The proxy-wasm shell: a file per role, and `host` for every call to Envoy. It moves bytes and decides nothing.

mod attempt;
mod background;
mod edge;
mod hold;
mod host;
mod redis;
mod root;
mod session;
mod switchboard;
mod unchunk;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    // This also installs the hook that logs a panic.
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
