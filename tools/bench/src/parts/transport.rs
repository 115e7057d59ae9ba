//! Compares QUIC, with the nodes' settings, to TLS over TCP on loopback, to show what replication could gain from TCP.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use logmill_wire::transport;
use quinn::crypto::rustls::QuicServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConnection, RootCertStore, ServerConnection, StreamOwned};

use crate::process::own_cpu_seconds;
use crate::report::{Figures, Measure, Table};
use crate::{Args, Outcome};

/// A stream of messages, each acknowledged with one byte before the next is sent. A small message models a single log
/// entry, and a large one a full window.
#[derive(Clone, Copy)]
struct Messages {
    bytes: usize,
    count: usize,
}

const CASES: [(&str, Messages); 2] =
    [("300 B", Messages { bytes: 300, count: 20_000 }), ("1 MiB", Messages { bytes: 1 << 20, count: 500 })];

fn certified() -> Outcome<(rustls::ServerConfig, rustls::ClientConfig)> {
    let (made, mut roots) =
        (rcgen::generate_simple_self_signed([transport::SERVER_NAME.to_owned()])?, RootCertStore::empty());
    roots.add(made.cert.der().clone())?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let server =
        rustls::ServerConfig::builder_with_provider(transport::crypto()).with_safe_default_protocol_versions()?;
    let client =
        rustls::ClientConfig::builder_with_provider(transport::crypto()).with_safe_default_protocol_versions()?;
    Ok((
        server.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key.into())?,
        client.with_root_certificates(roots).with_no_client_auth(),
    ))
}

async fn over_quic(Messages { bytes, count }: Messages) -> Outcome {
    let (mut tls, mut streams) = (certified()?.0, transport::config(64 << 20));
    tls.alpn_protocols = vec![logmill_wire::PEER_ALPN.to_vec()];
    streams.max_concurrent_bidi_streams(1u8.into());
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(Arc::new(streams));
    let (socket, mut tuned) = (UdpSocket::bind("127.0.0.1:0")?, quinn::EndpointConfig::default());
    transport::tune_endpoint(&mut tuned, &socket);
    let endpoint = quinn::Endpoint::new(tuned, Some(config), socket, Arc::new(quinn::TokioRuntime))?;
    let address = endpoint.local_addr()?.to_string();
    let answering = tokio::spawn(async move {
        let (mut send, mut receive) = endpoint.accept().await.ok_or("closed")?.await?.accept_bi().await?;
        let mut message = vec![0; bytes];
        for _ in 0..count {
            receive.read_exact(&mut message).await?;
            send.write_all(&[0]).await?;
        }
        // Return the streams, because closing them now could lose the last reply.
        Outcome::Ok((send, receive))
    });
    let (mut send, mut receive) =
        logmill_wire::connect_by_name(&address, logmill_wire::PEER_ALPN, None).await?.open_bi().await?;
    let message = Bytes::from(vec![1; bytes]);
    for _ in 0..count {
        send.write_chunk(message.clone()).await?;
        receive.read_exact(&mut [0]).await?;
    }
    answering.await?.map(drop)
}

/// Sends over TLS with a thread at each end and no async runtime, which is the best case for TCP.
fn over_tcp(Messages { bytes, count }: Messages) -> Outcome {
    let ((server, client), listener) = (certified()?, TcpListener::bind("127.0.0.1:0")?);
    let (calling, called) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    calling.set_nodelay(true).and_then(|()| called.set_nodelay(true))?;
    let answering = std::thread::spawn(move || {
        let (mut stream, mut message) =
            (StreamOwned::new(ServerConnection::new(server.into())?, called), vec![0; bytes]);
        Outcome::Ok((0..count).try_for_each(|_| stream.read_exact(&mut message).and_then(|()| stream.write_all(&[0])))?)
    });
    let connection = ClientConnection::new(client.into(), transport::SERVER_NAME.try_into()?)?;
    let (mut stream, message) = (StreamOwned::new(connection, calling), vec![1; bytes]);
    (0..count).try_for_each(|_| stream.write_all(&message).and_then(|()| stream.read_exact(&mut [0])))?;
    answering.join().map_err(|_| "the receiver panicked")?
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    for (case, messages) in CASES {
        for (name, is_quic) in [("QUIC", true), ("TLS over TCP", false)] {
            let mut runs = Vec::new();
            for _ in 0..args.repeats {
                let (started, before) = (Instant::now(), own_cpu_seconds()?);
                if is_quic { tokio::spawn(over_quic(messages)).await? } else { over_tcp(messages) }?;
                let spent = [started.elapsed().as_secs_f64(), own_cpu_seconds()? - before];
                runs.push(spent.map(|seconds| seconds * 1e6 / messages.count as f64));
            }
            figures.record((Table::Transport, case, name), Measure::RoundTrip, runs.iter().map(|run| run[0]))?;
            figures.record((Table::Transport, case, name), Measure::MessageCost, runs.iter().map(|run| run[1]))?;
        }
    }
    Ok(())
}
