//! Per-user quotas on one node: bytes per second, and concurrent statements.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use logmill_types::access::{ANY, Quota};
use logmill_types::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Principal;

/// The burst allowance: a user who has been idle may use this long a period of their byte rate at once.
const BURST: Duration = Duration::from_secs(1);

struct Account {
    /// The time at which the user's byte rate will have covered all the bytes charged so far.
    even_at: Instant,
    /// Each running statement holds a clone, so the reference count tracks how many are running.
    statements: Arc<()>,
}

#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<String, Account>>);

impl Principal {
    /// Runs `work` on the user's account and limit. Returns `None` if neither the user nor `*` has that limit.
    fn with_account<T>(&self, limit: fn(Quota) -> u64, work: impl FnOnce(&mut Account, u64) -> T) -> Option<T> {
        let (user, catalog) = (self.limited_user()?, self.authorizer.backend.catalog());
        let of = |name| catalog.users.get(name).map(|user| limit(user.quota)).filter(|limit| *limit > 0);
        let (limit, mut accounts) = (of(user).or_else(|| of(ANY))?, self.security()?.quotas.0.lock());
        let new = || Account { even_at: Instant::now(), statements: Arc::default() };
        Some(work(accounts.entry(user.to_owned()).or_insert_with(new), limit))
    }

    pub fn charge(&self, bytes: usize) {
        let add = |account: &mut Account, rate: u64| {
            account.even_at = account.even_at.max(Instant::now()) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        };
        self.with_account(|quota| quota.bytes_per_second, add);
    }

    /// Returns how long the user must wait to be back within their byte rate.
    pub fn throttle_time(&self) -> Duration {
        let even_at = self.with_account(|quota| quota.bytes_per_second, |account, _| account.even_at);
        let time = even_at.map(|at| at.saturating_duration_since(Instant::now() + BURST)).unwrap_or_default();
        self.authorizer.refusals.quotas.fetch_add(u64::from(!time.is_zero()), Ordering::Relaxed);
        time
    }

    /// Waits until the user is within their byte rate. Do not call it while holding anything that others need.
    pub async fn throttle(&self) {
        let even_at = || self.with_account(|quota| quota.bytes_per_second, |account, _| account.even_at);
        let mut has_waited = false;
        // Check again after each sleep, because another request of this user may have been charged meanwhile.
        while let Some(even_at) = even_at().filter(|even_at| *even_at > Instant::now() + BURST) {
            tokio::time::sleep_until(even_at - BURST).await;
            has_waited = true;
        }
        if has_waited {
            self.authorizer.refusals.quotas.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Waits until the user is within their byte rate, and then charges for `bytes` that are about to be accepted.
    pub async fn pay(&self, bytes: usize) {
        self.throttle().await;
        self.charge(bytes);
    }

    /// Counts a statement against the user's quota until the returned guard is dropped. Fails if the quota is full.
    pub fn begin_statement(&self) -> Result<Option<Arc<()>>> {
        let take = |account: &mut Account, limit| match Arc::strong_count(&account.statements) as u64 > limit {
            true => Err(limit),
            false => Ok(account.statements.clone()),
        };
        self.with_account(|quota| quota.statements.into(), take).transpose().map_err(|limit| {
            let problem = format!("the user's quota of statements at once, {limit}, is used up");
            self.authorizer.refusals.quotas.fetch_add(1, Ordering::Relaxed);
            self.note("refusal", &problem);
            Error::new(ErrorKind::TooLarge, problem)
                .with_help("wait for one to end, or raise it with `logmill user alter`")
        })
    }
}
