//! Operations that must not change a view's answer.

use std::collections::BTreeMap;

use logmill_engine::Period;
use logmill_types::{Error, ErrorKind, Result};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::queries::Query;
use crate::support::Simulated;

pub struct Operator {
    random: Random,
    /// Each view's latest.
    savepoints: BTreeMap<String, String>,
}

impl Operator {
    pub fn new(seed: u64) -> Self {
        Self { random: Random::seed_from_u64(!seed), savepoints: BTreeMap::new() }
    }

    pub async fn now_and_then(&mut self, node: &Simulated, name: &str, query: &Query) -> Result<()> {
        let Self { random, savepoints } = self;
        if node.job(name).await.is_err() {
            return Ok(());
        }
        let (parallelism, text) = (random.random_range(1..=5), format!("{} AS {}", query.options, query.streaming));
        match (random.random_range(0..32), savepoints.get(name)) {
            (0..=1, _) => node.rescale(name, parallelism).await.map(drop),
            (2, _) => match query.views.choose(random) {
                Some((inner, _)) => node.rescale(inner, parallelism).await.map(drop),
                None => Ok(()),
            },
            (3, _) => node.sql(&format!("CREATE OR REPLACE MATERIALIZED VIEW {name} {text}")).await.map(drop),
            (4, _) => {
                node.sql(&format!("CREATE MATERIALIZED VIEW next {text}")).await?;
                node.sql(&format!("ALTER MATERIALIZED VIEW {name} SWAP WITH next")).await.map(drop)
            }
            (5, Some(url)) => node.restore(name, url, Some(parallelism)).await.map(drop),
            (6, Some(url)) => {
                node.sql(&format!("DROP MATERIALIZED VIEW {name}")).await?;
                node.restore(name, url, Some(parallelism)).await.map(drop)
            }
            (5..=7, _) => {
                let url = savepoints.entry(name.to_owned()).insert_entry(random.random::<u64>().to_string());
                node.save(name, url.get()).await.map(drop)
            }
            (8..=9, _) => match node.verify(name, Period::default()).await {
                Ok(replies) if replies.iter().all(|reply| reply.differences.is_empty()) => Ok(()),
                Ok(replies) => Err(Error::invalid(format!("a verification found {replies:?}"))),
                Err(cannot_judge) if cannot_judge.kind() == ErrorKind::Conflict => Ok(()),
                Err(error) => Err(error),
            },
            _ => Ok(()),
        }
    }
}
