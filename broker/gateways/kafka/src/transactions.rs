//! Producer ids and transactions.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState as DescribedTransaction};
use kafka_protocol::messages::list_transactions_response::TransactionState as ListedTransaction;
use kafka_protocol::messages::*;
use logmill_shard::commands::{Phase, Transaction};
use logmill_types::access::{Action, Resource};
use logmill_types::transactions::{EndTxn, Epoch, InitProducerId, Participant, Writer};

use crate::call::{Call, named_partitions};
use crate::codes::{self, Answer, code, text};
use crate::group_admin::{list_own, passes};
use crate::handler::Handle;

/// Kafka's transaction states. Here a decision is a single log entry, so the `Prepare` states never appear.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "CompleteCommit",
    "CompleteAbort",
    "PrepareCommit",
    "PrepareAbort",
    "PrepareEpochFence",
    "Dead",
];

fn epoch(producer: ProducerId, number: i16) -> Epoch {
    Epoch { producer: logmill_types::ProducerId(producer.0), number }
}

pub(crate) fn writer(id: &str, producer: ProducerId, number: i16) -> Writer {
    Writer { id: id.to_owned(), epoch: epoch(producer, number) }
}

/// Returns the error code, producer id and epoch. The id and epoch are -1 after an error.
fn fields(answer: Answer<Epoch>) -> (i16, ProducerId, i16) {
    let (producer, number) = answer.as_ref().map_or((-1, -1), |epoch| (epoch.producer.0, epoch.number));
    (code(&answer), producer.into(), number)
}

/// Runs `work` on the coordinator. Versions from `knows_fenced` on report a fenced producer as `PRODUCER_FENCED`.
async fn coordinate<T>(
    call: &Call,
    id: &str,
    knows_fenced: i16,
    work: impl Future<Output = logmill_types::Result<T>>,
) -> Answer<T> {
    let fenced = if call.version >= knows_fenced { ProducerFenced } else { InvalidProducerEpoch };
    let answer = call.coordinate(id, work).await;
    answer.map_err(|refusal| refusal.replace(InvalidProducerEpoch, fenced).replace(InvalidGroupId, InvalidRequest))
}

impl Handle for InitProducerIdRequest {
    async fn handle(self, call: &mut Call) -> InitProducerIdResponse {
        let answer = match &self.transactional_id {
            None => match call.context.new_producer().await {
                Ok(producer) => Ok(Epoch { producer, number: 0 }),
                Err(error) => Err(codes::of_coordinator(error).replace(NotCoordinator, CoordinatorLoadInProgress)),
            },
            Some(id) => {
                let held = (self.producer_id.0 >= 0).then(|| epoch(self.producer_id, self.producer_epoch));
                let claim = InitProducerId { id: id.to_string(), timeout: self.transaction_timeout_ms.into(), held };
                coordinate(call, id, 4, call.context.init_producer_id(claim)).await
            }
        };
        let (error_code, producer_id, producer_epoch) = fields(answer);
        message!(InitProducerIdResponse { error_code, producer_id, producer_epoch })
    }
}

impl Handle for AddPartitionsToTxnRequest {
    async fn handle(self, call: &mut Call) -> AddPartitionsToTxnResponse {
        let (id, topics) = (&self.v3_and_below_transactional_id, &self.v3_and_below_topics);
        let writer = writer(id, self.v3_and_below_producer_id, self.v3_and_below_producer_epoch);
        let known = call.catalog_with(named_partitions!(*topics, name, partitions)).await;
        let allowed = call.require(Action::Write, Resource::TransactionalId, id);
        let partition = |topic: &str, index| {
            allowed.clone().and_then(|()| call.coordinated_partition(Action::Write, &known, topic, index))
        };
        let mut participants = Vec::new();
        for topic in topics {
            participants.extend(
                topic.partitions.iter().map(|index| partition(&topic.name, *index).map(Participant::Partition)),
            );
        }
        let added = match participants.into_iter().collect() {
            Ok(participants) => coordinate(call, id, 2, call.context.add_to_transaction(&writer, participants)).await,
            Err(_) => Err(OperationNotAttempted.into()),
        };
        let results = topics.iter().map(|topic| {
            let results = topic.partitions.iter().map(|index| {
                let partition_error_code = code(&partition(&topic.name, *index).and(added.clone()));
                message!(AddPartitionsToTxnPartitionResult { partition_index: *index, partition_error_code })
            });
            let results_by_partition = results.collect();
            message!(AddPartitionsToTxnTopicResult { name: topic.name.clone(), results_by_partition })
        });
        message!(AddPartitionsToTxnResponse { results_by_topic_v3_and_below: results.collect() })
    }
}

impl Handle for AddOffsetsToTxnRequest {
    async fn handle(self, call: &mut Call) -> AddOffsetsToTxnResponse {
        let writer = writer(&self.transactional_id, self.producer_id, self.producer_epoch);
        let adding = call.context.add_to_transaction(&writer, vec![Participant::Group(self.group_id.to_string())]);
        message!(AddOffsetsToTxnResponse { error_code: code(&coordinate(call, &writer.id, 2, adding).await) })
    }
}

impl Handle for EndTxnRequest {
    async fn handle(self, call: &mut Call) -> EndTxnResponse {
        let writer = writer(&self.transactional_id, self.producer_id, self.producer_epoch);
        let decision = EndTxn { writer, commit: self.committed, renews_epoch: call.version >= 5 };
        let decided = coordinate(call, &self.transactional_id, 2, call.context.end_transaction(decision)).await;
        let (error_code, producer_id, producer_epoch) = fields(decided);
        message!(EndTxnResponse { error_code, producer_id, producer_epoch })
    }
}

fn state(phase: Phase) -> &'static str {
    match phase {
        Phase::Empty => STATES[0],
        Phase::Open { .. } => STATES[1],
        Phase::Decided { commit: true, .. } => STATES[2],
        Phase::Decided { .. } | Phase::TimedOut { .. } => STATES[3],
    }
}

fn open_since(transaction: &Transaction) -> Option<i64> {
    if let Phase::Open { since } = transaction.phase { Some(logmill_types::stamps::time_of(since)) } else { None }
}

impl Handle for ListTransactionsRequest {
    async fn handle(self, call: &mut Call) -> ListTransactionsResponse {
        let listed = list_own(call, |shards| call.context.transactions(shards)).await;
        let (error_code, now) = (code(&listed), call.service().cluster.now());
        let producers = BTreeSet::from_iter(self.producer_id_filters.iter().map(|producer| producer.0));
        let (known, unknown): (BTreeSet<_>, _) =
            self.state_filters.iter().cloned().partition(|it| STATES.contains(&it.as_str()));
        let known = Vec::from_iter(known);
        let is_wanted = |it: &Transaction| {
            (self.state_filters.is_empty() || !known.is_empty() && passes(&known, state(it.phase)))
                && (producers.is_empty() || producers.contains(&it.epoch.producer.0))
                && (self.duration_filter < 0 || open_since(it).is_some_and(|since| now - since > self.duration_filter))
        };
        let states = listed.into_iter().flatten().filter(is_wanted).map(|it| {
            message!(ListedTransaction {
                producer_id: it.epoch.producer.0.into(),
                transaction_state: state(it.phase).into(),
                transactional_id: text(it.id).into(),
            })
        });
        let unknown_state_filters = Vec::from_iter(unknown);
        message!(ListTransactionsResponse { error_code, unknown_state_filters, transaction_states: states.collect() })
    }
}

fn describe(call: &Call, transaction: Transaction) -> DescribedTransaction {
    let (known, since, mut topics) =
        (call.service().cluster.catalog_state(), open_since(&transaction), BTreeMap::<_, Vec<_>>::new());
    for participant in transaction.participants.keys().filter(|_| since.is_some()) {
        if let Participant::Partition(id) = participant
            && let Some(topic) = known.topics_by_id.get(&id.topic)
        {
            topics.entry(&topic.name).or_default().push(id.index as i32);
        }
    }
    let topics =
        topics.into_iter().map(|(name, partitions)| message!(TopicData { topic: text(name).into(), partitions }));
    message!(DescribedTransaction {
        transactional_id: text(transaction.id).into(),
        transaction_state: state(transaction.phase).into(),
        transaction_timeout_ms: transaction.timeout as i32,
        transaction_start_time_ms: since.unwrap_or(-1),
        producer_id: transaction.epoch.producer.0.into(),
        producer_epoch: transaction.epoch.number,
        topics: topics.collect(),
    })
}

impl Handle for DescribeTransactionsRequest {
    async fn handle(self, call: &mut Call) -> DescribeTransactionsResponse {
        let mut transaction_states = Vec::new();
        for transactional_id in BTreeSet::from_iter(self.transactional_ids) {
            let found = coordinate(call, &transactional_id, 0, call.context.transaction(&transactional_id)).await;
            transaction_states.push(match found.and_then(|found| Ok(found.ok_or(TransactionalIdNotFound)?)) {
                Ok(transaction) => describe(call, transaction),
                Err(refusal) => message!(DescribedTransaction { transactional_id, error_code: refusal.error.code() }),
            });
        }
        message!(DescribeTransactionsResponse { transaction_states })
    }
}
