//! Parses `SELECT /*+ BROADCAST(a, b) */`. Flink's other hints concern its own plans, and are ignored as comments.

use datafusion::sql::sqlparser::ast::Select;
use logmill_types::names::fold_case;

/// The alias that marks a broadcast table for the planner. It sits below the table's own alias in the logical plan.
pub(crate) const BROADCAST: &str = "sent to every task";

/// The names of the tables to broadcast, in lower case.
pub(crate) fn broadcast_names(select: &Select) -> Vec<String> {
    let hints =
        select.optimizer_hints.iter().flat_map(|hint| hint.text.split(')')).filter_map(|hint| hint.split_once('('));
    let lists = hints.filter(|(name, _)| name.trim().trim_start_matches([',', ' ']).eq_ignore_ascii_case("broadcast"));
    lists
        .flat_map(|(_, names)| names.split(','))
        .map(|name| fold_case(name.trim().trim_matches(['`', '"', '\''])))
        .collect()
}
