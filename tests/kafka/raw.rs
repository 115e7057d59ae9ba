//! Sends Kafka's requests one by one, as no real client would let a test do.

use std::io;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use logmill_kafka::message;
use logmill_types::batch::{Batch, Sequence};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Cluster, DEADLINE, Process, batch, eventually};

pub fn name<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub fn outcome(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

/// Without its length.
pub fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let (header, mut frame) =
        (message!(RequestHeader { request_api_key: R::KEY, request_api_version: version }), Vec::new());
    header.encode(&mut frame, R::header_version(version)).and_then(|()| request.encode(&mut frame, version)).unwrap();
    frame
}

pub struct Connection<S = TcpStream>(pub S);

impl Connection {
    pub async fn open(node: &Process) -> Self {
        Self(eventually("the node listens", async || TcpStream::connect(&node.kafka_address).await.ok()).await)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub async fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
        self.0.flush().await
    }

    pub async fn receive_frame(&mut self) -> io::Result<Bytes> {
        let mut frame =
            vec![0; tokio::time::timeout(DEADLINE, self.0.read_u32()).await.expect("an answer comes")? as usize];
        self.0.read_exact(&mut frame).await.map(|_| frame.into())
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut frame = self.receive_frame().await?;
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        Ok(R::Response::decode(&mut frame, version).unwrap())
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.send(&frame(version, request)).await?;
        self.receive::<R>(version).await
    }
}

/// A producer's id and epoch.
pub type Epoch = (i64, i16);

pub fn record(value: &str, (producer, epoch): Epoch, first: i32) -> Batch {
    batch([(None, Some(value))], Some(Sequence { producer: logmill_types::ProducerId(producer), epoch, first }))
}

pub fn produce_request(topic: &str, batches: impl IntoIterator<Item = (i32, Batch)>) -> ProduceRequest {
    let data = batches
        .into_iter()
        .map(|(index, batch)| message!(PartitionProduceData { index, records: Some(batch.bytes().clone()) }));
    let topic_data = vec![message!(TopicProduceData { name: name(topic), partition_data: data.collect() })];
    message!(ProduceRequest { acks: -1, timeout_ms: 30_000, topic_data })
}

/// Of committed records in partition 0.
pub fn fetch_request(topic: &str, fetch_offset: i64, partition_max_bytes: i32) -> FetchRequest {
    let partitions = vec![message!(FetchPartition { fetch_offset, partition_max_bytes })];
    message!(FetchRequest { isolation_level: 1, topics: vec![message!(FetchTopic { topic: name(topic), partitions })] })
}

pub fn offset_fetch_request(group: &str, topic: &str) -> OffsetFetchRequest {
    let topics = Some(vec![message!(OffsetFetchRequestTopic { name: name(topic), partition_indexes: vec![0] })]);
    message!(OffsetFetchRequest { group_id: name(group), topics, require_stable: true })
}

pub fn batches(fetched: &PartitionData) -> Vec<Batch> {
    let (mut rest, mut batches) = (fetched.records.clone().unwrap(), Vec::new());
    while !rest.is_empty() {
        let size = 12 + rest.slice(8..).get_u32() as usize;
        batches.push(Batch::try_from(rest.split_to(size)).unwrap());
    }
    batches
}

/// Each call is made on a new connection, and at each node in turn until the right one answers. It uses partition 0.
pub struct Kafka(Vec<String>);

impl Kafka {
    pub fn at(node: &Process) -> Self {
        Self(vec![node.kafka_address.clone()])
    }

    pub fn of(cluster: &Cluster) -> Self {
        Self(cluster.nodes.iter().map(|node| node.kafka_address.clone()).collect())
    }

    pub fn without(cluster: &Cluster, node: u64) -> Self {
        Self(Self::of(cluster).0.into_iter().filter(|address| *address != cluster[node].kafka_address).collect())
    }

    pub async fn ask<R: Request>(
        &self,
        version: i16,
        request: R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, ResponseError> {
        let mut addresses = self.0.iter().cycle();
        let attempt = async || {
            let response =
                Connection(TcpStream::connect(addresses.next()?).await.ok()?).call(version, &request).await.ok()?;
            match outcome(code(&response)) {
                Err(
                    NotLeaderOrFollower
                    | LeaderNotAvailable
                    | NotCoordinator
                    | CoordinatorLoadInProgress
                    | RequestTimedOut
                    | NotEnoughReplicas,
                ) => None,
                answer => Some(answer.map(|()| response)),
            }
        };
        eventually("a node takes the request", attempt).await
    }

    pub async fn produce(&self, topic: &str, batch: Batch) -> Result<i64, ResponseError> {
        self.send(9, produce_request(topic, [(0, batch)])).await
    }

    pub async fn send(&self, version: i16, request: ProduceRequest) -> Result<i64, ResponseError> {
        let response = self.ask(version, request, |it| it.responses[0].partition_responses[0].error_code).await?;
        Ok(response.responses[0].partition_responses[0].base_offset)
    }

    pub async fn fetch(&self, topic: &str, offset: i64, max_bytes: i32) -> Result<PartitionData, ResponseError> {
        let response = self
            .ask(12, fetch_request(topic, offset, max_bytes), |it| it.responses[0].partitions[0].error_code)
            .await?;
        Ok(response.responses[0].partitions[0].clone())
    }

    /// The last stable offset, and the end.
    pub async fn ends(&self, topic: &str) -> (i64, i64) {
        self.fetch(topic, 0, 0).await.map(|fetched| (fetched.last_stable_offset, fetched.high_watermark)).unwrap()
    }

    pub async fn init(
        &self,
        id: Option<&str>,
        transaction_timeout_ms: i32,
        held: Option<Epoch>,
    ) -> Result<Epoch, ResponseError> {
        let ((producer, producer_epoch), transactional_id) = (held.unwrap_or((-1, -1)), id.map(name));
        let request = message!(InitProducerIdRequest {
            transactional_id,
            transaction_timeout_ms,
            producer_id: producer.into(),
            producer_epoch
        });
        self.ask(4, request, |it| it.error_code).await.map(|it| (it.producer_id.0, it.producer_epoch))
    }

    pub async fn init_producer_id(&self, id: &str) -> Epoch {
        self.init(Some(id), 3_600_000, None).await.unwrap()
    }

    pub async fn add_partition(&self, id: &str, (producer, epoch): Epoch, topic: &str) -> Result<(), ResponseError> {
        let request = message!(AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: name(id),
            v3_and_below_producer_id: producer.into(),
            v3_and_below_producer_epoch: epoch,
            v3_and_below_topics: vec![message!(AddPartitionsToTxnTopic { name: name(topic), partitions: vec![0] })],
        });
        self.ask(3, request, |it| it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)
            .await
            .map(drop)
    }

    /// At the version that adds the partition by itself.
    pub async fn write(
        &self,
        id: &str,
        epoch: Epoch,
        topic: &str,
        value: &str,
        sequence: i32,
    ) -> Result<i64, ResponseError> {
        let request = produce_request(topic, [(0, record(value, epoch, sequence).transactional())]);
        self.send(12, request.with_transactional_id(Some(name(id)))).await
    }

    /// At the version that adds the group by itself.
    pub async fn write_offset(
        &self,
        id: &str,
        epoch: Epoch,
        group: &str,
        topic: &str,
        committed_offset: i64,
    ) -> Result<(), ResponseError> {
        let partitions = vec![message!(TxnOffsetCommitRequestPartition { committed_offset })];
        let request = message!(TxnOffsetCommitRequest {
            transactional_id: name(id),
            group_id: name(group),
            producer_id: epoch.0.into(),
            producer_epoch: epoch.1,
            topics: vec![message!(TxnOffsetCommitRequestTopic { name: name(topic), partitions })],
        });
        self.ask(5, request, |it| it.topics[0].partitions[0].error_code).await.map(drop)
    }

    /// Version 5 gives a new epoch.
    pub async fn end(&self, version: i16, id: &str, epoch: Epoch, committed: bool) -> Result<Epoch, ResponseError> {
        let request = message!(EndTxnRequest {
            transactional_id: name(id),
            producer_id: epoch.0.into(),
            producer_epoch: epoch.1,
            committed
        });
        self.ask(version, request, |it| it.error_code)
            .await
            .map(|it| if version < 5 { epoch } else { (it.producer_id.0, it.producer_epoch) })
    }

    pub async fn commit(
        &self,
        group: &str,
        (member, generation): (&str, i32),
        topic: &str,
        committed_offset: i64,
    ) -> Result<(), ResponseError> {
        let partitions = vec![message!(OffsetCommitRequestPartition { committed_offset })];
        let request = message!(OffsetCommitRequest {
            group_id: name(group),
            member_id: name(member),
            generation_id_or_member_epoch: generation,
            topics: vec![message!(OffsetCommitRequestTopic { name: name(topic), partitions })],
        });
        self.ask(8, request, |it| it.topics[0].partitions[0].error_code).await.map(drop)
    }

    pub async fn committed(&self, group: &str, topic: &str) -> Result<i64, ResponseError> {
        let response =
            self.ask(7, offset_fetch_request(group, topic), |it| it.topics[0].partitions[0].error_code).await?;
        Ok(response.topics[0].partitions[0].committed_offset)
    }

    /// The node that coordinates a group or a transactional id.
    pub async fn coordinator(&self, key: &str) -> u64 {
        let request = message!(FindCoordinatorRequest { key: name(key) });
        eventually("there is a coordinator", async || self.ask(3, request.clone(), |it| it.error_code).await.ok())
            .await
            .node_id
            .0 as u64
    }
}

/// The node that leads partition 0.
pub async fn leader(cluster: &Cluster, topic: &str) -> u64 {
    eventually("there is a leader", async || cluster.client().topic(topic).await.ok()?.partitions[0].leader).await
}
