//! The partition leader's other APIs: `ListOffsets`, `OffsetForLeaderEpoch`, `DeleteRecords` and `DescribeProducers`.

use kafka_protocol::ResponseError::{OffsetOutOfRange, UnsupportedVersion};
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::*;
use logmill_shard::ProducerView;
use logmill_topics::{FoundOffset, Isolation, OffsetSpec};
use logmill_types::access::Action;
use logmill_types::{Offset, PartitionId};

use crate::call::{Call, Known, isolation, named_partitions};
use crate::codes::{self, Answer, code, reason};
use crate::handler::Handle;

const ANY_EPOCH: i32 = -1;

/// Looks up the offsets, and returns the results in the order of `wanted`.
async fn locate(
    call: &Call,
    wanted: Vec<Answer<(PartitionId, OffsetSpec)>>,
    isolation: Isolation,
) -> Vec<Answer<Option<FoundOffset>>> {
    let mut found =
        call.service().topics.fetcher.locate(wanted.iter().flatten().copied().collect(), isolation).await.into_iter();
    let mut next_found = || found.next().unwrap_or(Ok(None)).map_err(codes::of_partition);
    wanted.into_iter().map(|wanted| wanted.and_then(|_| next_found())).collect()
}

/// Returns the offset, timestamp and leader epoch, with -1 for any that is missing.
fn fields(answer: Answer<Option<FoundOffset>>) -> (i64, i64, i32) {
    let found = answer.ok().flatten();
    found.map_or((-1, -1, -1), |found| (found.offset as i64, found.timestamp.unwrap_or(-1), found.leader_epoch as i32))
}

impl Handle for ListOffsetsRequest {
    async fn handle(self, call: &mut Call) -> ListOffsetsResponse {
        let known = call.catalog_with(named_partitions!(self.topics, name, partitions, partition_index)).await;
        let mut wanted = Vec::new();
        for topic in &self.topics {
            wanted.extend(topic.partitions.iter().map(|asked| {
                let (index, epoch) = (asked.partition_index, asked.current_leader_epoch);
                let id = call.led_partition(Action::Describe, &known, &topic.name, index, epoch)?;
                let place = match asked.timestamp {
                    -1 => OffsetSpec::End,
                    -2 => OffsetSpec::Start,
                    -3 => OffsetSpec::GreatestTime,
                    time @ 0.. => OffsetSpec::Time(time),
                    _ => return Err(UnsupportedVersion.into()),
                };
                Ok((id, place))
            }));
        }
        let mut found = locate(call, wanted, isolation(self.isolation_level)).await.into_iter();
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut found).map(|(asked, answer)| {
                let (error_code, (offset, timestamp, epoch)) = (code(&answer), fields(answer));
                let (partition_index, leader_epoch) =
                    (asked.partition_index, if call.version >= 4 { epoch } else { -1 });
                message!(ListOffsetsPartitionResponse { partition_index, error_code, offset, timestamp, leader_epoch })
            });
            message!(ListOffsetsTopicResponse { partitions: partitions.collect(), name: topic.name })
        });
        message!(ListOffsetsResponse { topics: topics.collect() })
    }
}

impl Handle for OffsetForLeaderEpochRequest {
    async fn handle(self, call: &mut Call) -> OffsetForLeaderEpochResponse {
        let known = call.catalog_with(named_partitions!(self.topics, topic, partitions, partition)).await;
        let mut wanted = Vec::new();
        for topic in &self.topics {
            wanted.extend(topic.partitions.iter().map(|asked| {
                let (index, epoch) = (asked.partition, asked.current_leader_epoch);
                let id = call.led_partition(Action::Describe, &known, &topic.topic, index, epoch)?;
                Ok((id, OffsetSpec::EndOfEpoch(asked.leader_epoch as u32)))
            }));
        }
        let mut found = locate(call, wanted, Isolation::Uncommitted).await.into_iter();
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut found).map(|(asked, answer)| {
                let (error_code, (end_offset, _, leader_epoch)) = (code(&answer), fields(answer));
                message!(EpochEndOffset { partition: asked.partition, error_code, end_offset, leader_epoch })
            });
            message!(OffsetForLeaderTopicResult { partitions: partitions.collect(), topic: topic.topic })
        });
        message!(OffsetForLeaderEpochResponse { topics: topics.collect() })
    }
}

/// Deletes the records before `offset`, where -1 means the end. Returns the new start offset.
async fn trim(call: &Call, known: &Known, topic: &str, index: i32, offset: i64) -> Answer<Offset> {
    let id = call.led_partition(Action::Delete, known, topic, index, ANY_EPOCH)?;
    let find = async |place| {
        let found = locate(call, vec![Ok((id, place))], Isolation::Uncommitted).await.pop();
        found.unwrap_or(Ok(None)).map(|found| found.map_or(0, |found| found.offset))
    };
    let start =
        if offset == -1 { find(OffsetSpec::End).await? } else { offset.try_into().map_err(|_| OffsetOutOfRange)? };
    call.context.trim(vec![(id, start)]).await.map_err(codes::of_partition)?;
    find(OffsetSpec::Start).await
}

impl Handle for DeleteRecordsRequest {
    async fn handle(self, call: &mut Call) -> DeleteRecordsResponse {
        let known = call.catalog_with(named_partitions!(self.topics, name, partitions, partition_index)).await;
        let mut topics = Vec::new();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for asked in topic.partitions {
                let answer = trim(call, &known, &topic.name, asked.partition_index, asked.offset).await;
                let (partition_index, error_code) = (asked.partition_index, code(&answer));
                let low_watermark = answer.map_or(-1, |start| start as i64);
                partitions.push(message!(DeleteRecordsPartitionResult { partition_index, error_code, low_watermark }));
            }
            topics.push(message!(DeleteRecordsTopicResult { name: topic.name, partitions }));
        }
        message!(DeleteRecordsResponse { topics })
    }
}

fn producer_state(producer: ProducerView) -> ProducerState {
    message!(ProducerState {
        producer_id: producer.epoch.producer.0.into(),
        producer_epoch: producer.epoch.number.into(),
        last_sequence: producer.last_sequence.unwrap_or(-1),
        last_timestamp: producer.last_active,
        current_txn_start_offset: producer.open_since.map_or(-1, |offset| offset as i64),
    })
}

impl Handle for DescribeProducersRequest {
    async fn handle(self, call: &mut Call) -> DescribeProducersResponse {
        let known = call.catalog_with(named_partitions!(self.topics, name, partition_indexes)).await;
        let mut seen = std::collections::BTreeSet::new();
        let mut topics = Vec::new();
        for mut topic in self.topics {
            // Drop duplicates, because each partition can have a thousand producers to report.
            topic.partition_indexes.retain(|index| seen.insert((topic.name.clone(), *index)));
            let mut partitions = Vec::new();
            for partition_index in topic.partition_indexes {
                let answer = match call.led_partition(Action::Read, &known, &topic.name, partition_index, ANY_EPOCH) {
                    Ok(id) => call.context.producers(id).await.map_err(codes::of_partition),
                    Err(refusal) => Err(refusal),
                };
                partitions.push(message!(PartitionResponse {
                    partition_index,
                    error_code: code(&answer),
                    error_message: reason(&answer),
                    active_producers: answer.into_iter().flatten().map(producer_state).collect(),
                }));
            }
            topics.push(message!(TopicResponse { partitions, name: topic.name }));
        }
        message!(DescribeProducersResponse { topics })
    }
}
