use fusebox::policy::lease::LEASE;
use fusebox::policy::line::{Line, Ticket};

use crate::test;

/// An id's tens are its tenant.
fn ticket(id: u64) -> Ticket {
    Ticket { id, worker: id % 2, route: 0, tenant: id as u32 / 10, wants: vec![7] }
}

fn line_of(ids: &[u64], size: usize) -> Line {
    let mut line = Line::default();
    for id in ids {
        line.join(&ticket(*id), size, 0);
    }
    line
}

fn ids(line: &Line, now: u64) -> Vec<u64> {
    line.tickets(now).map(|ticket| ticket.id).collect()
}

#[test]
fn tenants_take_turns() {
    assert_eq!(ids(&line_of(&[10, 11, 12, 20, 21, 30], 9), 0), [10, 11, 20, 30, 12, 21]);
}

#[test]
fn tenants_that_keep_coming_back_starve_nobody() {
    let mut line = line_of(&[20, 30, 40, 10, 11, 12], 9);
    for _ in 0..15 {
        let served = ids(&line, 0)[0];
        line.keep(served % 2, |id| id != served, 0);
        if served >= 20 {
            line.join(&ticket(served), 9, 0);
        }
    }
    assert!(ids(&line, 0).iter().all(|id| *id >= 20), "{line:?}");
}

#[test]
fn a_full_line_makes_room_only_for_a_tenant_below_its_share() {
    assert_eq!(ids(&line_of(&[10, 11, 12, 13, 14, 20, 21, 22], 4), 0), [10, 11, 20, 21]);
}

#[test]
fn only_tickets_for_the_same_target_are_ahead() {
    let line = line_of(&[10, 11, 12], 9);
    assert_eq!([line.ahead_of(12, 7, 0), line.ahead_of(12, 8, 0), line.ahead_of(99, 7, 0)], [2, 0, 3]);
}

#[test]
fn a_dead_workers_tickets_lapse() {
    let mut line = line_of(&[10, 11, 12], 9);
    line.keep(0, |id| id != 12, LEASE - 1);
    assert_eq!((ids(&line, LEASE - 1), ids(&line, LEASE)), (vec![10, 11], vec![10]));
}
