//! Background work, which belongs to no request.

mod alerts;
mod files;
mod fleet;
mod job;

pub use self::alerts::Alerter;
use self::files::FileJob;
use self::fleet::FleetJob;
pub use self::job::Job;

pub fn all_jobs() -> Vec<Box<dyn Job>> {
    vec![Box::new(FleetJob::default()), Box::new(Alerter::default()), Box::new(FileJob::default())]
}
