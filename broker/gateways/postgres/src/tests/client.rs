//! A client that sends messages written as short lines, and shows the answers in the same way.

use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use logmill_types::memory::MemoryPool;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinHandle;

use super::engine::{Login, Shared};
use crate::copy::unescape;
use crate::messages::Reader;
use crate::{Gateway, Opening, Stream, read_opening};

pub struct Node {
    pub gateway: Gateway,
    pub engine: Arc<Shared>,
}

impl Node {
    pub fn new() -> Self {
        Self::with_timeout(Duration::from_secs(3600))
    }

    pub fn with_timeout(query_timeout: Duration) -> Self {
        Self { gateway: Gateway::new(&MemoryPool::new(1 << 30), query_timeout), engine: Shared::new() }
    }

    /// Returns a client that has sent nothing yet, and the end of its connection.
    pub fn open(&self) -> (Client, JoinHandle<Result<(), String>>) {
        let (near, mut far) = tokio::io::duplex(4096);
        let (gateway, login) = (self.gateway.clone(), Box::new(Login(self.engine.clone())));
        let serving = tokio::spawn(async move {
            let opening = read_opening(&mut far, false).await.map_err(|cause| cause.to_string())?;
            let Opening::Packet(packet) = opening else { unreachable!("TLS was not offered") };
            gateway.converse(Box::new(far), packet, login).await
        });
        (Client::new(Box::new(near)), serving)
    }

    pub async fn connect(&self) -> Client {
        self.open().0.started().await
    }

    pub async fn cancel(&self, key: &[u8]) {
        let (mut client, serving) = self.open();
        client.write(&[&[0, 0, 0, 16, 4, 210, 22, 46], key].concat()).await;
        assert_eq!(serving.await.unwrap(), Ok(()));
    }
}

pub fn start_up(version: u32, parameters: &str) -> Vec<u8> {
    let body = [&version.to_be_bytes(), parameters.replace('|', "\0").as_bytes(), &[0, 0]].concat();
    [&(body.len() as u32 + 4).to_be_bytes()[..], &body].concat()
}

fn unescaped(text: &str) -> Vec<u8> {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let (byte, length) = if *first == b'\\' { unescape(after).unwrap() } else { (*first, 0) };
        bytes.push(byte);
        rest = &after[length..];
    }
    bytes
}

/// Encodes a line such as `B portal|statement|value,NULL|parameter formats|result formats`. Its first letter is the
/// message's tag. Values, and the bodies of `d` and `p`, may have escapes.
pub fn message(line: &str) -> Vec<u8> {
    let (tag, rest, mut body) = (line.as_bytes()[0], line.get(2..).unwrap_or_default(), Vec::new());
    let field = |at| rest.split('|').nth(at).unwrap_or_default();
    let list = |at| Vec::from_iter(field(at).split(',').filter(|item| !item.is_empty()));
    let numbers = |body: &mut Vec<u8>, at, bytes| {
        body.put_u16(list(at).len() as u16);
        list(at).into_iter().for_each(|item| body.put_int(item.parse().unwrap(), bytes));
    };
    match tag {
        b'Q' | b'f' => body.put(format!("{rest}\0").as_bytes()),
        b'D' | b'C' => body.put(format!("{}{}\0", field(0), field(1)).as_bytes()),
        b'E' => {
            body.put(format!("{}\0", field(0)).as_bytes());
            body.put_i32(field(1).parse().unwrap_or(0));
        }
        b'P' => {
            body.put(format!("{}\0{}\0", field(0), field(1)).as_bytes());
            numbers(&mut body, 2, 4);
        }
        b'B' => {
            body.put(format!("{}\0{}\0", field(0), field(1)).as_bytes());
            numbers(&mut body, 3, 2);
            body.put_u16(list(2).len() as u16);
            for value in list(2).into_iter().map(unescaped) {
                body.put_i32(if value == b"NULL" { -1 } else { value.len() as i32 });
                body.extend(value.iter().filter(|_| value != b"NULL"));
            }
            numbers(&mut body, 4, 2);
        }
        _ => body = unescaped(rest),
    }
    framed(tag, &body)
}

pub fn framed(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub struct Client {
    pub stream: Box<dyn Stream>,
    /// The process id and the key with which to cancel.
    pub key: Vec<u8>,
    /// The fields of the last error, with `|` between them.
    pub error: String,
}

impl Client {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, key: Vec::new(), error: String::new() }
    }

    pub async fn started(mut self) -> Self {
        self.write(&start_up(3 << 16, "user|postgres|database|logmill")).await;
        assert!(self.answers().await.ends_with("Z(I)"));
        self
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub async fn send(&mut self, lines: &[&str]) {
        self.write(&lines.iter().flat_map(|line| message(line)).collect::<Vec<_>>()).await;
    }

    pub async fn ask(&mut self, lines: &[&str]) -> String {
        self.send(lines).await;
        self.answers().await
    }

    /// Returns the messages up to the next ReadyForQuery, or to the end of the connection.
    pub async fn answers(&mut self) -> String {
        let mut answers = Vec::<String>::new();
        while answers.last().is_none_or(|last| !last.starts_with('Z')) {
            let Some(next) = self.next().await else { break };
            answers.push(next);
        }
        answers.join(" ")
    }

    pub async fn next(&mut self) -> Option<String> {
        let waiting = tokio::time::timeout(Duration::from_secs(120), self.stream.read_u8());
        let tag = waiting.await.expect("the gateway answers").ok()?;
        let mut body = vec![0; self.stream.read_u32().await.unwrap() as usize - 4];
        self.stream.read_exact(&mut body).await.unwrap();
        let shown = self.show(tag, &body).expect("the message is well formed").join(",");
        Some(if shown.is_empty() { char::from(tag).into() } else { format!("{}({shown})", char::from(tag)) })
    }

    fn show(&mut self, tag: u8, body: &[u8]) -> Option<Vec<String>> {
        let (mut reader, text) = (Reader(body), |bytes: &[u8]| bytes.escape_ascii().to_string().replace("\\\"", "\""));
        let shown = match tag {
            b'T' => {
                let column = |reader: &mut Reader<'_>| {
                    let (name, _, oid) = (text(reader.string()?), reader.bytes(6)?, reader.i32()?);
                    Some(format!("{name}:{oid}:{}:{}:{}", reader.u16()? as i16, reader.i32()?, reader.u16()?))
                };
                (0..reader.u16()?).map(|_| column(&mut reader)).collect::<Option<_>>()?
            }
            b'D' => {
                (0..reader.u16()?).map(|_| Some(reader.value()?.map_or("NULL".into(), text))).collect::<Option<_>>()?
            }
            b't' => (0..reader.u16()?).map(|_| Some(reader.i32()?.to_string())).collect::<Option<_>>()?,
            b'C' => vec![text(reader.string()?)],
            b'S' => vec![text(reader.string()?), text(reader.string()?)],
            b'E' | b'N' => {
                let fields =
                    Vec::from_iter(std::iter::from_fn(|| reader.string().filter(|it| !it.is_empty()).map(text)));
                self.error = fields.join("|");
                vec![fields.iter().find_map(|field| field.strip_prefix('C'))?.to_owned()]
            }
            b'K' => {
                self.key = reader.bytes(8)?.to_vec();
                Vec::new()
            }
            _ => vec![text(reader.bytes(body.len())?)],
        };
        reader.0.is_empty().then_some(shown)
    }
}
