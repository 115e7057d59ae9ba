//! The history checker. Each record has a unique value, and each write is noted as done, failed or unknown. Once the
//! faults have stopped, every replica is read, and must agree with all that clients were told.

use std::collections::BTreeMap;
use std::fmt::Debug;

use logmill_types::{Offset, PartitionId, TopicId};

pub use crate::replicas::{Logs, Record, Replica, compare, text};
use crate::transactions::Transaction;

/// The result of a check. The error says which guarantee was broken.
pub type Verdict<T = ()> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    Stored(Offset),
    Failed,
    Unknown,
}

#[derive(Clone, Debug, Hash)]
pub struct Write {
    pub producer: u64,
    pub partition: PartitionId,
    pub value: String,
    pub fate: Fate,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct History {
    /// All writes. Those of each producer are in the order in which it sent them.
    pub writes: Vec<Write>,
    /// The records that consumers received.
    pub reads: Vec<(PartitionId, Offset, String)>,
    pub(crate) transactions: Vec<Transaction>,
}

pub(crate) fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl History {
    /// Checks the history against the replicas. `input` is the topic that the writes went to.
    pub fn check(&self, replicas: &[Replica], input: TopicId) -> Verdict<Logs> {
        let logs = compare(replicas)?;
        self.check_writes(&logs, input)?;
        for (partition, offset, value) in &self.reads {
            let now = logs.value_at(*partition, *offset);
            ensure(now == Some(value), || {
                format!("`{value}` was read at {offset} of {partition:?}, which has {now:?}")
            })?;
        }
        Ok(logs)
    }

    fn check_writes(&self, logs: &Logs, input: TopicId) -> Verdict {
        let mut places = BTreeMap::new();
        for (id, offset, Record { value, .. }) in logs.stored(input) {
            ensure(places.insert(value, (id, offset)).is_none(), || format!("`{value}` is stored twice"))?;
        }
        let mut last_offsets = BTreeMap::new();
        for Write { producer, partition, value, fate } in
            self.writes.iter().filter(|write| write.partition.topic == input)
        {
            let place = places.remove(value);
            let is_right = match fate {
                Fate::Stored(offset) => place == Some((*partition, *offset)),
                Fate::Failed => place.is_none(),
                Fate::Unknown => place.is_none_or(|(id, _)| id == *partition),
            };
            ensure(is_right, || format!("`{value}` was answered as {fate:?} in {partition:?}, and is at {place:?}"))?;
            if let Some((_, offset)) = place {
                let before = last_offsets.insert((producer, partition), offset);
                ensure(before < Some(offset), || format!("`{value}` overtook an earlier record of its producer"))?;
            }
        }
        ensure(places.is_empty(), || format!("nobody wrote {:?}", places.first_key_value()))
    }
}

/// Compares a job's output with a plain recomputation, in any order.
pub fn check_output<T: Ord + Debug>(found: impl Iterator<Item = T>, expected: impl Iterator<Item = T>) -> Verdict {
    let mut surplus = BTreeMap::<T, i64>::new();
    found.for_each(|item| *surplus.entry(item).or_default() += 1);
    expected.for_each(|item| *surplus.entry(item).or_default() -= 1);
    match surplus.into_iter().find(|(_, surplus)| *surplus != 0) {
        Some((item, 1..)) => Err(format!("the job's output has {item:?} too often")),
        Some((item, _)) => Err(format!("the job's output lacks {item:?}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use logmill_shard::LogPosition;
    use logmill_types::ShardId;
    use logmill_types::batch::{BatchBuilder, NewRecord};

    use super::*;

    const PARTITION: PartitionId = PartitionId { topic: TopicId(1), index: 0 };

    /// Builds a replica with one record for each letter of `values`.
    fn replica(values: &str, index: u64) -> Replica {
        let batch = |(offset, value): (u64, u8)| {
            let mut builder = BatchBuilder::default();
            builder.push(&NewRecord { timestamp: 0, key: None, value: Some(&[value]), headers: &[] });
            builder.finish(None).placed(offset, 1)
        };
        let batches = BTreeMap::from([(PARTITION, (0..).zip(values.bytes()).map(batch).collect())]);
        Replica { shard: ShardId(0), applied: Some(LogPosition { term: 1, index }), batches, ..Replica::default() }
    }

    #[test]
    fn each_broken_promise_is_named() {
        let fates = [
            ("a", Fate::Stored(0)),
            ("b", Fate::Unknown),
            ("c", Fate::Failed),
            ("d", Fate::Unknown),
            ("e", Fate::Unknown),
        ];
        let writes =
            fates.map(|(value, fate)| Write { producer: 1, partition: PARTITION, value: value.to_owned(), fate });
        let history =
            History { writes: writes.into(), reads: vec![(PARTITION, 1, "b".to_owned())], transactions: Vec::new() };
        assert_eq!(
            history.check(&[replica("abe", 5), replica("abe", 5), replica("a", 2)], TopicId(1)).unwrap().twins,
            1
        );
        let cases = [
            (vec![replica("", 5)], "`a` was answered as Stored(0)"),
            (vec![replica("abc", 5)], "`c` was answered as Failed"),
            (vec![replica("abb", 5)], "`b` is stored twice"),
            (vec![replica("abed", 5)], "`e` overtook"),
            (vec![replica("abz", 5)], "nobody wrote"),
            (vec![replica("ad", 5)], "`b` was read at 1"),
            (vec![replica("abd", 5), replica("ab", 5)], "the replicas of shard 0 differ"),
            (vec![replica("abd", 5), replica("ad", 4)], "the replicas of shard 0 differ"),
        ];
        for (replicas, wanted) in cases {
            let verdict = history.check(&replicas, TopicId(1)).unwrap_err();
            assert!(verdict.starts_with(wanted), "{verdict}");
        }
    }
}
