//! Fits one request to one target: the API that it is spoken to in, and the path, headers and body that it is sent.
//!
//! A `Plan` holds all that for one attempt. Its body is the client's own or a translation, which then goes through one
//! stage, `fitting`. That applies `Mend`s from three sources: `known` has those of the configuration and the catalog,
//! `lessons` those that earlier refusals taught, and `mending` those for this request's own refusals. `classes` says
//! which fields a mend may touch, and `standing` which target gets the request as it was written.

mod apis;
mod blamed;
pub mod check;
mod classes;
pub mod client_error;
pub(crate) mod clouds;
mod defaults;
mod fitting;
mod forms;
mod known;
pub mod lessons;
mod media;
pub mod mend;
pub mod mending;
pub(crate) mod needs;
pub mod output;
mod overflow;
mod passes;
pub mod path;
pub mod plan;
mod refusal_text;
mod remedies;
pub(crate) mod rewrite;
pub(crate) mod standing;

pub use self::apis::{Fit, can_serve};
