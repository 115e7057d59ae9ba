//! Memory accounts, each of which tracks what one kind of work has reserved from the pool.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};

use super::MemoryPool;

#[derive(Clone, Debug)]
pub struct Account(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    pool: MemoryPool,
    at: usize,
    ceiling: usize,
    /// Held by the first waiter, so that small requests cannot starve a large one.
    queue: Mutex<()>,
    is_contended: watch::Sender<bool>,
}

/// Memory that is reserved from an account. Dropping the reservation releases it.
#[derive(Debug)]
pub struct Reservation {
    account: Account,
    bytes: usize,
}

/// Marks an account as contended until it is dropped.
struct Contention<'a>(&'a watch::Sender<bool>);

impl Drop for Contention<'_> {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

impl Account {
    pub(super) fn new(pool: MemoryPool, at: usize, ceiling: usize) -> Self {
        Self(Arc::new(Inner { pool, at, ceiling, queue: Mutex::new(()), is_contended: watch::Sender::new(false) }))
    }

    pub fn ceiling(&self) -> usize {
        self.0.ceiling
    }

    pub fn reserved(&self) -> usize {
        self.0.pool.0.state.lock().accounts[self.0.at].reserved
    }

    /// Whether `bytes` more could be reserved now, without a wait.
    pub fn can_spare(&self, bytes: usize) -> bool {
        let (pool, is_contended) = (&self.0.pool.0, *self.0.is_contended.borrow());
        let state = pool.state.lock();
        !is_contended && state.has_room(self.0.at, bytes, pool.capacity.saturating_sub(state.overhead))
    }

    /// Reserves at once, for memory that is in use or cannot wait. It may exceed the ceiling, which delays others.
    pub fn force(&self, bytes: usize) -> Reservation {
        let mut reservation = Reservation { account: self.clone(), bytes: 0 };
        reservation.resize(bytes);
        reservation
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let mut reservation = self.force(0);
        reservation.try_grow(bytes).then_some(reservation)
    }

    /// Waits in FIFO order for memory. An account with nothing reserved grants any request, so any size can proceed.
    /// Never wait here while holding another reservation of the same account.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let (pool, at) = (&self.0.pool.0, self.0.at);
        let take = || {
            let mut state = pool.state.lock();
            let capacity = pool.capacity.saturating_sub(state.overhead);
            (state.accounts[at].reserved == 0 || state.has_room(at, bytes, capacity)).then(|| {
                state.accounts[at].reserved += bytes;
                Reservation { account: self.clone(), bytes }
            })
        };
        let _turn = self.0.queue.lock().await;
        if let Some(reservation) = take() {
            return reservation;
        }
        self.0.is_contended.send_replace(true);
        let _contention = Contention(&self.0.is_contended);
        loop {
            let released = pool.released.notified();
            match take() {
                Some(reservation) => return reservation,
                None => released.await,
            }
        }
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the reserved size. Like [`Account::force`], it never waits and never fails.
    pub fn resize(&mut self, bytes: usize) {
        let (Inner { pool, at, .. }, before) = (&*self.account.0, std::mem::replace(&mut self.bytes, bytes));
        if bytes != before {
            let account = &mut pool.0.state.lock().accounts[*at];
            account.reserved = account.reserved - before + bytes;
        }
        if bytes < before {
            pool.0.released.notify_waiters();
        }
    }

    /// Grows the reservation if there is room. Memory that the allocator retains counts as free, as a refusal is final.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let Inner { pool, at, .. } = &*self.account.0;
        let mut state = pool.0.state.lock();
        let has_room = state.has_room(*at, bytes, pool.0.capacity);
        if has_room {
            state.accounts[*at].reserved += bytes;
            self.bytes += bytes;
        }
        has_room
    }

    /// Resolves once another caller is waiting for memory from the same account.
    pub async fn contended(&self) {
        // The account holds the sender, so this cannot fail.
        let _ = self.account.0.is_contended.subscribe().wait_for(|is_contended| *is_contended).await;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
