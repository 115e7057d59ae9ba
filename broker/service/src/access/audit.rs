//! The audit topic: a line of JSON for each change, login and refusal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use logmill_proto::batch::{Batch, BatchBuilder, NewRecord};
use logmill_proto::catalog::{AUDIT_TOPIC, Change};
use logmill_proto::engine::Broker;
use logmill_proto::time::{Millis, format_time};
use logmill_proto::{RequestId, Result};
use serde_json::json;
use tokio::sync::mpsc;

use super::Actor;
use crate::Service;

const WAITING_EVENTS: usize = 8192;

/// Strangers can cause logins and refusals at any rate, so those leave this many places for changes.
const KEPT_FOR_CHANGES: usize = 4096;

/// With the pause, it bounds how fast a flood can push older events out of the topic.
const EVENTS_PER_BATCH: usize = 100;
const PAUSE: Duration = Duration::from_millis(100);

const MAX_TEXT_CHARS: usize = 1000;
const RETENTION_BYTES: u64 = 1 << 30;

type Event = (Millis, String);

pub(super) struct Audit {
    events: mpsc::Sender<Event>,
    dropped: Arc<AtomicU64>,
}

impl Audit {
    /// With the work of writing.
    pub fn new(service: Arc<Service>) -> (Self, impl Future<Output = ()>) {
        let (events, waiting) = mpsc::channel(WAITING_EVENTS);
        let dropped = Arc::<AtomicU64>::default();
        (Self { events, dropped: dropped.clone() }, write(service, waiting, dropped))
    }
}

fn cut(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}

impl Actor {
    pub(super) fn note(&self, event: &str, what: &str) {
        let Some(Audit { events, dropped }) = self.security().map(|security| &security.audit) else { return };
        let place = events.try_reserve().ok().filter(|_| event == "change" || events.capacity() > KEPT_FOR_CHANGES);
        let Some(place) = place else {
            dropped.fetch_add(1, Ordering::Relaxed);
            return;
        };
        let now = self.service.now();
        let line = json!({
            "time": format_time(now), "event": event, "user": self.user().map(cut), "what": cut(what),
            "gateway": self.gateway, "address": self.address, "node": self.service.cluster.node().0,
        });
        place.send((now, line.to_string()));
    }
}

impl Service {
    /// Writes down that the node runs without the TLS that it had. It waits for as long as that takes.
    pub async fn audit_start_without_tls(self: Arc<Self>) {
        let (timestamp, node) = (self.now(), self.cluster.node().0);
        let what = "start without TLS, and so without logins";
        let line =
            json!({ "time": format_time(timestamp), "event": "change", "user": null, "what": what, "node": node });
        store_events(&self, vec![(timestamp, line.to_string())]).await;
    }
}

async fn store_events(service: &Service, events: Vec<Event>) {
    let mut builder = BatchBuilder::default();
    for (timestamp, line) in events {
        builder.push(&NewRecord { timestamp, value: Some(line.as_bytes()), ..NewRecord::default() });
    }
    let (batch, mut has_warned) = (builder.finish(None), false);
    while let Err(error) = store(service, batch.clone()).await {
        if !std::mem::replace(&mut has_warned, true) && !error.is_retriable() {
            tracing::warn!("audit events are waiting: {}", error.message());
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn write(service: Arc<Service>, mut waiting: mpsc::Receiver<Event>, dropped: Arc<AtomicU64>) {
    let mut events = Vec::new();
    while waiting.recv_many(&mut events, EVENTS_PER_BATCH).await > 0 {
        if let count @ 1.. = dropped.swap(0, Ordering::Relaxed) {
            let (now, node) = (service.now(), service.cluster.node().0);
            let line = json!({ "time": format_time(now), "event": "dropped", "count": count, "node": node });
            events.push((now, line.to_string()));
        }
        store_events(&service, std::mem::take(&mut events)).await;
        tokio::time::sleep(PAUSE).await;
    }
}

async fn store(service: &Service, batch: Batch) -> Result<()> {
    if !service.catalog().topics.contains_key(AUDIT_TOPIC) {
        let config = [("retention.bytes".to_owned(), RETENTION_BYTES.to_string())].into();
        // Another node may be first.
        let creation = Change::CreateTopic { name: AUDIT_TOPIC.to_owned(), partitions: 1, config };
        let created = service.change(RequestId::default(), creation).await;
        if !service.fresh_catalog().await?.topics.contains_key(AUDIT_TOPIC) {
            created?;
        }
    }
    let partition = service.catalog().topic(AUDIT_TOPIC)?.partition(0);
    service.append_anywhere(partition, batch).await.map(drop)
}
