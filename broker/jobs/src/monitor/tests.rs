//! The conditions that `job wait` and a drain wait for.

use std::collections::BTreeMap;

use logmill_engine::host::Pressure;
use logmill_shard::QueueSpan;
use logmill_types::{EdgeId, ShardId};

use super::{Task, Tasks, has_caught_up, has_delivered};

fn idle() -> Task {
    let (progress, edges, outboxes, input_ends) = Default::default();
    Task { applied: None, progress, edges, outboxes, input_ends, pressure: Pressure::None }
}

#[test]
fn a_job_has_caught_up_once_its_shuffled_rows_have_arrived_and_no_timer_is_due() {
    let edge = EdgeId { operator: 0, sender: ShardId(0), receiver: ShardId(1) };
    let is_caught_up = |received: u64, due: Option<i64>| {
        let sender = Task { edges: BTreeMap::from([(edge, QueueSpan { first: 0, end: 3, bytes: 0 })]), ..idle() };
        let mut receiver = idle();
        receiver.progress.received.insert(edge, received);
        receiver.progress.summary.next_output_at = due;
        let tasks = Tasks::from([(edge.sender, sender), (edge.receiver, receiver)]);
        has_caught_up(&tasks, &tasks, Some(1000))
    };
    assert!(!is_caught_up(2, None));
    assert!(is_caught_up(3, None));
    assert!(!is_caught_up(3, Some(1000)));
    assert!(is_caught_up(3, Some(1001)));
}

#[test]
fn a_wait_for_delivery_ignores_output_that_was_queued_after_it_began() {
    let with_outbox = |first: u64, end: u64| {
        Tasks::from([(ShardId(0), Task { outboxes: vec![QueueSpan { first, end, bytes: 0 }], ..idle() })])
    };
    let at_start = with_outbox(0, 5);
    assert!(!has_delivered(&with_outbox(4, 9), &at_start));
    assert!(has_delivered(&with_outbox(5, 9), &at_start));
}
