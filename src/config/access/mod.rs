//! Who may call the gateway, from where, and what of theirs reaches a provider.

pub(super) mod accounts;
pub(super) mod callers;
pub(super) mod cors;
pub(super) mod headers;
pub(super) mod mount;
pub(super) mod teams;
pub(super) mod tenants;
