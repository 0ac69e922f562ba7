//! Background work, which belongs to no request.

mod alerts;
mod checks;
mod files;
mod fleet;
mod job;
mod save;
mod tokens;

pub use self::alerts::Alerter;
use self::checks::Checker;
use self::files::FileJob;
use self::fleet::FleetJob;
pub use self::job::Job;
use self::save::SaveJob;
use self::tokens::TokenJob;

/// For each VM.
const RENEWALS_AT_ONCE: usize = 3;

/// So that one target that hangs does not hold up the checks of others.
const CHECKS_AT_ONCE: usize = 4;

pub fn all_jobs() -> Vec<Box<dyn Job>> {
    let mut jobs: Vec<Box<dyn Job>> =
        vec![Box::new(FleetJob::default()), Box::new(Alerter::default()), Box::new(FileJob::default())];
    jobs.push(Box::new(SaveJob::default()));
    jobs.extend((0..RENEWALS_AT_ONCE).map(|_| Box::new(TokenJob::default()) as Box<dyn Job>));
    jobs.extend((0..CHECKS_AT_ONCE).map(|_| Box::new(Checker::default()) as Box<dyn Job>));
    jobs
}
