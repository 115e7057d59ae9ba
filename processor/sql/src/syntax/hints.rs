//! `SELECT /*+ BROADCAST(a, b) */`. Flink's other hints are about its own plans, and are ignored.

use datafusion::sql::sqlparser::ast::{Ident, Select, SetExpr, TableAlias, TableFactor};
use logmill_proto::catalog::fold_case;
use logmill_proto::{Error, Result};

use super::query::{alias_of, select_all};

/// A hinted table is given this alias, inside a subquery that has its own. So the planner sees it in the logical plan.
pub(crate) const BROADCAST: &str = "sent to every task";

fn hinted_names(select: &Select) -> Vec<String> {
    let hints =
        select.optimizer_hints.iter().flat_map(|hint| hint.text.split(')')).filter_map(|hint| hint.split_once('('));
    let lists = hints.filter(|(name, _)| name.trim().trim_start_matches([',', ' ']).eq_ignore_ascii_case("broadcast"));
    lists
        .flat_map(|(_, names)| names.split(','))
        .map(|name| fold_case(name.trim().trim_matches(['`', '"', '\''])))
        .collect()
}

pub(super) fn mark_broadcasts(select: &mut Select) -> Result<()> {
    let has_join = select.from.len() > 1 || select.from.iter().any(|from| !from.joins.is_empty());
    for name in hinted_names(select) {
        let factors = select.from.iter_mut().flat_map(|from| {
            [&mut from.relation].into_iter().chain(from.joins.iter_mut().map(|join| &mut join.relation))
        });
        let Some(factor) =
            factors.filter(|_| has_join).find(|factor| alias_of(factor).is_some_and(|alias| alias.value == name))
        else {
            return Err(Error::invalid(format!("the hint says to broadcast `{name}`, which is no side of a join"))
                .with_help("name a table of the same SELECT, by its alias if it has one"));
        };
        let named = |name: &str| {
            Some(TableAlias { explicit: true, name: Ident::with_quote('"', name), columns: Vec::new(), at: None })
        };
        let mut wrapped = factor.clone();
        for alias in [BROADCAST, &name] {
            let mut subquery = select_all(alias)?;
            if let SetExpr::Select(all) = &mut *subquery.body {
                all.from[0].relation = wrapped;
            }
            wrapped = TableFactor::Derived { lateral: false, subquery, alias: named(alias), sample: None };
        }
        *factor = wrapped;
    }
    Ok(())
}
