use fusebox::policy::lease::LEASE;
use fusebox::policy::queue::{Ticket, WaitQueue};

use crate::test;

/// An id's tens are its tenant.
fn ticket(id: u64) -> Ticket {
    Ticket { id, worker: id % 2, route: 0, tenant: id as u32 / 10, wants: vec![7] }
}

fn queue_of(ids: &[u64], size: usize) -> WaitQueue {
    let mut queue = WaitQueue::default();
    for id in ids {
        queue.join(&ticket(*id), size, 0);
    }
    queue
}

fn ids(queue: &WaitQueue, now: u64) -> Vec<u64> {
    queue.tickets(now).map(|ticket| ticket.id).collect()
}

#[test]
fn tenants_take_turns() {
    assert_eq!(ids(&queue_of(&[10, 11, 12, 20, 21, 30], 9), 0), [10, 11, 20, 30, 12, 21]);
}

#[test]
fn tenants_that_keep_coming_back_starve_nobody() {
    let mut queue = queue_of(&[20, 30, 40, 10, 11, 12], 9);
    for _ in 0..15 {
        let served = ids(&queue, 0)[0];
        queue.keep(served % 2, |id| id != served, 0);
        if served >= 20 {
            queue.join(&ticket(served), 9, 0);
        }
    }
    assert!(ids(&queue, 0).iter().all(|id| *id >= 20), "{queue:?}");
}

#[test]
fn a_full_queue_makes_room_only_for_a_tenant_below_its_share() {
    assert_eq!(ids(&queue_of(&[10, 11, 12, 13, 14, 20, 21, 22], 4), 0), [10, 11, 20, 21]);
}

#[test]
fn only_tickets_for_the_same_target_are_ahead() {
    let queue = queue_of(&[10, 11, 12], 9);
    assert_eq!([queue.ahead_of(12, 7, 0), queue.ahead_of(12, 8, 0), queue.ahead_of(99, 7, 0)], [2, 0, 3]);
}

#[test]
fn a_dead_workers_tickets_lapse() {
    let mut queue = queue_of(&[10, 11, 12], 9);
    queue.keep(0, |id| id != 12, LEASE - 1);
    assert_eq!((ids(&queue, LEASE - 1), ids(&queue, LEASE)), (vec![10, 11], vec![10]));
}
