//! The listener for Kafka clients.

use std::sync::Arc;

use logmill_kafka::TopicDefaults;
use logmill_service::Service;

use crate::listen::Port;
use crate::tcp::{Connection, Listener};

pub const PORT: Port = Port { clients: "Kafka's clients", usual: 9092, flag: "--kafka-listen" };

pub fn serve(service: &Arc<Service>, listener: Listener, defaults: TopicDefaults) {
    let (service, lifecycle) = (service.clone(), service.cluster.lifecycle());
    let gateway = logmill_kafka::Gateway::new(&service.cluster.env().memory, defaults);
    let converse = async move |connection: Connection| {
        let peer = connection.peer.clone();
        let context = service.connect("kafka", peer.address.ip()).with_certificate(peer.certified.as_deref());
        let (mut reader, mut writer) = tokio::io::split(connection);
        let ended = if service.authorizer.is_secure() && !peer.has_tls {
            Err("it speaks no TLS. Set its `security.protocol` to SSL or SASL_SSL".to_owned())
        } else {
            gateway.converse(&mut reader, &mut writer, context, (peer.address, peer.local), &|| peer.welcome()).await
        };
        if let Err(fault) = ended {
            tracing::info!("closing the connection of the Kafka client at {}: {fault}", peer.address);
        }
    };
    let listener = Listener { runs_inline: true, ..listener };
    lifecycle.spawn_endless("serving Kafka's clients", listener.open(lifecycle.clone(), converse));
}
