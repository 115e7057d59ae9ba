//! Keeps one QUIC connection for each destination.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quinn::Connection;

/// A connection, with a value that is dropped together with it.
type Slot<T> = Arc<tokio::sync::Mutex<Option<(Connection, T)>>>;

pub struct ConnectionCache<K, T = ()>(Mutex<BTreeMap<K, Slot<T>>>);

impl<K, T> Default for ConnectionCache<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, T> ConnectionCache<K, T> {
    /// Runs `connect` unless the key has an open connection. Callers with the same key share one attempt.
    pub async fn get<E>(
        &self,
        key: K,
        connect: impl Future<Output = Result<(Connection, T), E>>,
    ) -> Result<Connection, E> {
        let slot = self.0.lock().entry(key).or_default().clone();
        let mut slot = slot.lock().await;
        match slot.as_ref().filter(|(connection, _)| connection.close_reason().is_none()) {
            Some((open, _)) => Ok(open.clone()),
            None => Ok(slot.insert(connect.await?).0.clone()),
        }
    }

    pub fn forget(&self, is_gone: impl Fn(&K) -> bool) {
        self.0.lock().retain(|key, _| !is_gone(key));
    }
}
