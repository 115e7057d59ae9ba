//! Keeps one thread free for live records while tasks process a backlog. Without live records, backlog may use all.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use logmill_engine::host::BackfillPermit;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

/// The largest batch that counts as live traffic. A larger one comes from a producer that favours throughput.
const LIVE_BATCH_BYTES: usize = 4 << 10;

const LIVE_FOR: Duration = Duration::from_millis(100);

pub(crate) struct BackfillThrottle {
    free: Arc<Semaphore>,
    live_until: Mutex<Instant>,
}

impl BackfillThrottle {
    pub fn new(threads: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(threads.saturating_sub(1).max(1))), live_until: Instant::now().into() }
    }

    pub fn note_append(&self, bytes: usize, now: Instant) {
        if bytes <= LIVE_BATCH_BYTES {
            *self.live_until.lock() = now + LIVE_FOR;
        }
    }

    pub fn next(&self, now: Instant) -> BoxFuture<'static, Option<BackfillPermit>> {
        let free = (now < *self.live_until.lock()).then(|| self.free.clone());
        Box::pin(async move { Some(Box::new(free?.acquire_owned().await.ok()?) as BackfillPermit) })
    }
}

#[cfg(test)]
#[tokio::test]
async fn tasks_take_turns_only_while_small_batches_come() {
    use futures::FutureExt;

    let (throttle, now) = (BackfillThrottle::new(3), Instant::now());
    throttle.note_append(1 << 20, now);
    assert!(throttle.next(now).await.is_none());

    throttle.note_append(100, now);
    let (first, _second, mut third) =
        (throttle.next(now).await.unwrap(), throttle.next(now).await.unwrap(), throttle.next(now));
    assert!((&mut third).now_or_never().is_none());
    drop(first);
    assert!(third.await.is_some());

    assert!(throttle.next(now + LIVE_FOR).await.is_none());
}
