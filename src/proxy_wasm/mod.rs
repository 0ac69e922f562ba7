//! The proxy-wasm shell. It passes Envoy's callbacks to `filters` and their calls to Envoy, and decides nothing.

mod contexts;
mod host;

use std::rc::Rc;

use proxy_wasm::types::LogLevel;

use crate::filters::{Plugin, Vm};

/// A request makes hundreds of small allocations, which this serves faster than the standard allocator.
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

thread_local! {
    static VM: Rc<Vm> = Vm::new(Rc::new(host::Envoy));
}

proxy_wasm::main! {{
    // This also installs the hook that logs a panic.
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(Plugin::new(VM.with(Rc::clone), id)));
}}
