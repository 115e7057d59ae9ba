//! The DataFusion functions and settings that every statement and every job starts from.

use std::sync::{Arc, LazyLock};

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::prelude::SessionConfig;

use crate::functions::{CheckOverflow, ExtractJoinKeys};

/// The functions that are removed because a single record could make them allocate all of a node's memory.
const UNBOUNDED_FUNCTIONS: [&str; 4] = ["range", "generate_series", "array_repeat", "array_resize"];

/// The functions and settings. It is built on first use, so that it costs an idle node nothing.
pub(crate) static BASE: LazyLock<SessionState> = LazyLock::new(|| {
    // Use one thread for each query, so that ad hoc queries leave room for jobs and producers.
    let mut config = SessionConfig::new().with_target_partitions(1);
    // DataFusion's logical plan knows that `coalesce(n, 7)` is never NULL, and its physical plan sometimes does not.
    // This check would refuse an aggregate over such a value, although the aggregate gives the right result.
    config.options_mut().execution.skip_physical_aggregate_schema_check = true;
    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
    if let Some(functions) = builder.scalar_functions() {
        functions.retain(|function| !UNBOUNDED_FUNCTIONS.contains(&function.name()));
    }
    let mut rules = Optimizer::new().rules;
    rules
        .iter_mut()
        .filter(|rule| rule.name() == ExtractJoinKeys.name())
        .for_each(|rule| *rule = Arc::new(ExtractJoinKeys));
    builder.with_optimizer_rules(rules).with_analyzer_rule(Arc::new(CheckOverflow)).build()
});
