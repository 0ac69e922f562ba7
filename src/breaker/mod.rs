//! Whether a target may be called, and what each call teaches about it.
//!
//! `circuit` is the breaker's state machine, and `target` keeps it in shared data. `blame` says what a failure does to
//! a target, and `evidence` whether the request was at fault instead. `silence` finds hangs, `rejections` a
//! target that rejects everything, and `checks` decides when else the gateway calls a target by itself.

mod blame;
mod call_log;
mod calls;
mod checks;
mod circuit;
mod evidence;
mod history;
mod key_blame;
mod latency;
mod observations;
mod rejections;
mod silence;
mod stats;
mod target;
mod target_handle;
mod types;

pub(crate) use self::blame::{AttemptError, Penalty};
pub(crate) use self::call_log::FailureWeight;
pub use self::calls::Calls;
pub(crate) use self::calls::{LastError, OUTPUT_COUNTS_FOR, Streak};
pub(crate) use self::checks::{CheckResult, CheckTicket};
pub use self::circuit::{Breaker, LONGEST_COOLDOWN};
pub(crate) use self::evidence::{CallerKey, RequestKey};
pub(crate) use self::history::BreakerEvent;
pub use self::history::BreakerHistory;
pub(crate) use self::key_blame::cool_down_key;
pub use self::observations::Observed;
pub use self::rejections::Rejections;
pub(crate) use self::silence::Waits;
pub use self::target::{Admission, CallResult, Permit, TargetState};
pub use self::target_handle::TargetHandle;
pub(crate) use self::target_handle::Targets;
pub use self::types::{Access, Change, Circuit, Force};
pub(crate) use self::types::{BreakerSnapshot, ProbeLimit};
