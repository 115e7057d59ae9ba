//! Writes the audit topic, which has one line of JSON for each change, login and refusal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use logmill_types::batch::{BatchBuilder, NewRecord};
use logmill_types::time::{Millis, format_time};
use serde_json::json;
use tokio::sync::mpsc;

use crate::{AuthBackend, Authorizer, Principal};

const WAITING_EVENTS: usize = 8192;

/// Queue slots reserved for changes, because unauthenticated clients can cause logins and refusals at any rate.
const KEPT_FOR_CHANGES: usize = 4096;

/// Together with `PAUSE`, this bounds how fast a flood of events can push older ones out of the topic.
const EVENTS_PER_BATCH: usize = 100;
const PAUSE: Duration = Duration::from_millis(100);

const MAX_TEXT_CHARS: usize = 1000;

type Event = (Millis, String);

pub(crate) struct Audit {
    events: mpsc::Sender<Event>,
    dropped: Arc<AtomicU64>,
}

impl Audit {
    /// Returns the audit queue and the future that writes its events to the topic. The caller must spawn the future.
    pub fn new(backend: Arc<dyn AuthBackend>) -> (Self, impl Future<Output = ()>) {
        let (events, waiting) = mpsc::channel(WAITING_EVENTS);
        let dropped = Arc::<AtomicU64>::default();
        (Self { events, dropped: dropped.clone() }, write(backend, waiting, dropped))
    }
}

fn cut(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}

impl Principal {
    pub fn note(&self, event: &str, what: &str) {
        let Some(Audit { events, dropped }) = self.security().map(|security| &security.audit) else { return };
        let place = events.try_reserve().ok().filter(|_| event == "change" || events.capacity() > KEPT_FOR_CHANGES);
        let Some(place) = place else {
            dropped.fetch_add(1, Ordering::Relaxed);
            return;
        };
        let now = self.authorizer.backend.now();
        let line = json!({
            "time": format_time(now), "event": event, "user": self.user().map(cut), "what": cut(what),
            "gateway": self.gateway, "address": self.address, "node": self.authorizer.backend.node().0,
        });
        place.send((now, line.to_string()));
    }
}

impl Authorizer {
    /// Records that the node has started without TLS after running with it. Retries until the event is stored.
    pub async fn audit_start_without_tls(self: Arc<Self>) {
        let (timestamp, node) = (self.backend.now(), self.backend.node().0);
        let what = "start without TLS, and so without logins";
        let line =
            json!({ "time": format_time(timestamp), "event": "change", "user": null, "what": what, "node": node });
        store_events(&*self.backend, vec![(timestamp, line.to_string())]).await;
    }
}

async fn store_events(backend: &dyn AuthBackend, events: Vec<Event>) {
    let mut builder = BatchBuilder::default();
    for (timestamp, line) in events {
        builder.push(&NewRecord { timestamp, value: Some(line.as_bytes()), ..NewRecord::default() });
    }
    let (batch, mut has_warned) = (builder.finish(None), false);
    while let Err(error) = backend.append_audit(batch.clone()).await {
        if !std::mem::replace(&mut has_warned, true) && !error.is_retriable() {
            tracing::warn!("audit events are waiting: {}", error.message());
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn write(backend: Arc<dyn AuthBackend>, mut waiting: mpsc::Receiver<Event>, dropped: Arc<AtomicU64>) {
    let mut events = Vec::new();
    while waiting.recv_many(&mut events, EVENTS_PER_BATCH).await > 0 {
        if let count @ 1.. = dropped.swap(0, Ordering::Relaxed) {
            let (now, node) = (backend.now(), backend.node().0);
            let line = json!({ "time": format_time(now), "event": "dropped", "count": count, "node": node });
            events.push((now, line.to_string()));
        }
        store_events(&*backend, std::mem::take(&mut events)).await;
        tokio::time::sleep(PAUSE).await;
    }
}
