//! DataFusion's functions and settings, which every statement and every job starts from.

use std::sync::{Arc, LazyLock};

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

use crate::functions::CheckOverflow;

/// One record could make these allocate all of a node's memory.
const UNBOUNDED_FUNCTIONS: [&str; 4] = ["range", "generate_series", "array_repeat", "array_resize"];

/// The functions and settings. It is built on first use, so that it costs an idle node nothing.
pub(crate) static BASE: LazyLock<SessionState> = LazyLock::new(|| {
    // One thread for each query, so that typed queries leave room for jobs and producers.
    let config = SessionConfig::new().with_target_partitions(1);
    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
    builder
        .scalar_functions()
        .iter_mut()
        .for_each(|all| all.retain(|function| !UNBOUNDED_FUNCTIONS.contains(&function.name())));
    builder.with_analyzer_rule(Arc::new(CheckOverflow)).build()
});
