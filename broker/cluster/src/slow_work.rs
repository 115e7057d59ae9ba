//! Keeps slow synchronous work from delaying heartbeats.
//!
//! Tasks, queries and apply run on the async threads, since a thread hop would add latency to each record. A read
//! of cold state can make them block. Work that was recently slow therefore runs in `block_in_place`.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};

/// Work is slow above this. It is below the heartbeat interval, and above a full in-memory step on a busy machine.
pub(crate) const SLOW: Duration = Duration::from_millis(80);

pub(crate) const SUSPECTED_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct SlowWork {
    last_slow: Option<Instant>,
}

impl SlowWork {
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let is_suspected = self.last_slow.is_some_and(|last| began - last < SUSPECTED_FOR);
        let done = match is_suspected && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
            // `block_in_place` lifts the task's cooperative budget, and `block_on` gives it one again. Without a budget,
            // work whose input is always ready would never yield, so nothing could stop it.
            true => tokio::task::block_in_place(|| Handle::current().block_on(async { work() })),
            false => work(),
        };
        if began.elapsed() > SLOW {
            self.last_slow = Some(Instant::now());
        }
        done
    }

    pub async fn watch<T>(work: impl Future<Output = T>) -> T {
        let (mut work, mut slow) = (pin!(work), Self::default());
        std::future::poll_fn(|context| slow.run(|| work.as_mut().poll(context))).await
    }
}

#[cfg(test)]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn work_that_has_been_slow_no_longer_blocks_other_tasks() {
    let blocking = tokio::spawn(async {
        let (mut slow, (sender, received)) = (SlowWork { last_slow: Some(Instant::now()) }, std::sync::mpsc::channel());
        tokio::spawn(async move { sender.send(()) });
        slow.run(|| received.recv_timeout(Duration::from_secs(60)))
    });
    assert_eq!(blocking.await.unwrap(), Ok(()));
}

#[cfg(test)]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn work_that_has_been_slow_still_yields_when_its_budget_is_spent_and_is_woken_again() {
    let polling = tokio::spawn(async {
        let mut work = pin!(async {
            for _ in 0..1000 {
                tokio::task::coop::consume_budget().await;
            }
        });
        let mut polls = 0;
        std::future::poll_fn(|context| {
            polls += 1;
            SlowWork { last_slow: Some(Instant::now()) }.run(|| work.as_mut().poll(context))
        })
        .await;
        polls
    });
    assert!(tokio::time::timeout(Duration::from_secs(60), polling).await.unwrap().unwrap() > 1);
}
