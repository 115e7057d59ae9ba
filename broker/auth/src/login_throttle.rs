//! Slows password guessing. Logins from one address run one at a time, and each failure lengthens the next wait.
//!
//! A user who has recently logged in from an address gets a separate queue, so that other clients' failures from the
//! same address do not delay that user.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use logmill_types::{Error, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

/// Delays begin only at this many failures, since people mistype. Each further failure doubles the delay.
const FREE_FAILURES: u32 = 5;
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// The longest that a login waits in its queue. It is shorter than the time that a connection has to log in.
const LONGEST_WAIT: Duration = Duration::from_secs(8);
const FORGOTTEN_AFTER: Duration = Duration::from_mins(15);
const MAX_QUEUES: usize = 20_000;

/// Identifies a queue by its source address, and by its user if that user has a separate queue.
type Key = (IpAddr, Option<String>);

/// The number of failed logins, and the time of the last one.
type Failures = Option<(u32, Instant)>;

struct Queue {
    failures: Arc<tokio::sync::Mutex<Failures>>,
    used_at: Instant,
}

#[derive(Default)]
pub(crate) struct LoginThrottle(Mutex<HashMap<Key, Queue>>);

/// Reduces an IPv6 address to its /64 network, because one host often has a whole network of addresses.
fn source(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn pause(failures: u32) -> Duration {
    let doublings = failures.checked_sub(FREE_FAILURES);
    doublings.map_or(Duration::ZERO, |doublings| (PAUSES.0 * (1 << doublings.min(16))).min(PAUSES.1))
}

impl LoginThrottle {
    fn queue(&self, key: Key) -> Arc<tokio::sync::Mutex<Failures>> {
        let (mut queues, now) = (self.0.lock(), Instant::now());
        if queues.len() >= MAX_QUEUES {
            let mut times: Vec<_> = queues.values().map(|queue| queue.used_at).collect();
            let median = *times.select_nth_unstable(MAX_QUEUES / 2).1;
            queues.retain(|_, queue| queue.used_at > median);
        }
        let queue = queues.entry(key).or_insert_with(|| Queue { failures: Arc::default(), used_at: now });
        queue.used_at = now;
        queue.failures.clone()
    }

    /// Queues `check`, which returns `None` for a wrong password. Fails without running it after `LONGEST_WAIT`.
    pub async fn check<T>(
        &self,
        address: IpAddr,
        user: &str,
        check: impl Future<Output = Option<T>>,
    ) -> Result<Option<T>> {
        let own = (source(address), Some(user.to_owned()));
        let is_known = self.0.lock().contains_key(&own);
        let queue = self.queue(if is_known { own.clone() } else { (own.0, None) });
        let waiting = async {
            let mut failures = queue.lock().await;
            failures.take_if(|(_, at)| at.elapsed() > FORGOTTEN_AFTER);
            if let Some((count, at)) = *failures {
                sleep_until(at + pause(count)).await;
            }
            failures
        };
        let mut failures = timeout(LONGEST_WAIT, waiting).await.map_err(|_| {
            Error::unavailable("too many logins from this address have failed, so this one was not checked")
                .with_help("stop the program that has a wrong password, and try again")
        })?;
        // The attempt counts as failed until it succeeds, so that a client gains nothing by disconnecting early.
        let count = failures.map_or(0, |(count, _)| count.saturating_add(1)).max(1);
        let before = failures.replace((count, Instant::now()));
        let passed = check.await;
        if passed.is_some() {
            *failures = before;
            self.queue(own);
        }
        Ok(passed)
    }
}
