//! A target's own rates and budget. They are kept in the same kind of account as a tenant's.

use std::sync::Arc;

use crate::config::access::tenants::limits;
use crate::config::document::TargetSpec;
use crate::config::error::{ConfigError, require};
use crate::config::{Holder, Tenant};

/// `None` for a target without limits.
pub(crate) fn resolve(
    at: &str,
    name: &str,
    written: &TargetSpec,
    has_price: bool,
) -> Result<Option<Arc<Tenant>>, ConfigError> {
    let problem = "needs the target's price; give it one, or set default_price";
    require(has_price || written.budget.is_none(), &format!("{at}.budget"), problem)?;
    let rates = [written.requests_per_minute, written.tokens_per_minute];
    let limits = limits(Holder::Target(name), rates, &written.budget)?;
    Ok(limits.has_limits().then(|| Arc::new(limits)))
}
