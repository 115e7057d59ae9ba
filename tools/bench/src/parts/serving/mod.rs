//! Measures how views are served: look-ups beside PostgreSQL, a subscriber's latency, and the CPU that an index takes.

mod accounts;
pub mod indexing;
mod look_ups;
mod reader;
mod store;
pub mod subscription;

use crate::report::Figures;
use crate::{Args, Outcome};

fn case(keys: u64) -> String {
    format!("{keys} keys")
}

pub async fn run(args: &Args, figures: &mut Figures) -> Outcome {
    look_ups::run(args, figures).await?;
    subscription::run(args, figures).await?;
    indexing::run(args, figures).await
}
