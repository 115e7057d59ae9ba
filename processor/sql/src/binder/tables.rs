//! Binds one item of a FROM clause: a table, a subquery or a table function.

use std::sync::Arc;

use datafusion::catalog::TableFunctionArgs;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, Ident, TableAlias, TableFactor, TableSampleKind, TableSampleMethod, TableSampleUnit,
};
use logmill_formats::ColumnType;
use logmill_types::names::fold_case;
use logmill_types::{Error, Result};

use super::calls::{Arguments, usual_name};
use super::comparisons::compare;
use super::relation::{Relation, filter, table_scan};
use super::scope::Scope;
use super::typed::Typed;
use super::unnest::Unnest;
use super::{Binder, refuse, table_name, unsupported};
use crate::batch::{AsOf, Field, TopicTable};
use crate::error::SqlResult;
use crate::functions::BASE;
use crate::syntax::{AS_OF, SUBQUERY, WindowCall};
use crate::table::find_column;
use crate::window::Window;

/// Returns the written alias, or else a new alias called `name`.
pub(super) fn alias_or(written: Option<&TableAlias>, name: &str) -> TableAlias {
    let named = || TableAlias { explicit: false, name: Ident::new(name), columns: Vec::new(), at: None };
    written.cloned().unwrap_or_else(named)
}

impl Binder<'_> {
    /// Binds a FROM item. In a join, `left` is the relation before it.
    #[recursive::recursive]
    pub(super) fn factor(&mut self, factor: &TableFactor, left: Option<&Relation>) -> Result<Relation> {
        match factor {
            _ if let Some(unnest) = Unnest::of(factor)? => self.unnest_beside(Relation::one_row(), &unnest, false),
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            } => {
                let has_settings = args.as_ref().is_some_and(|args| args.settings.is_some());
                refuse([
                    (!with_hints.is_empty() || !index_hints.is_empty(), "a hint after a table"),
                    (version.is_some() || !partitions.is_empty() || json_path.is_some(), "this clause after a table"),
                    (*with_ordinality || has_settings, "this clause after a function"),
                ])?;
                let plain = table_name(name);
                let relation = match args {
                    None => self.named_table(&plain, name.0.len() > 1, alias.as_ref())?,
                    Some(args) => self.table_function((&plain, name.0.len() > 1), &args.args, alias.as_ref(), left)?,
                };
                self.sampled(relation, sample.as_ref())
            }
            TableFactor::Derived { lateral, subquery: query, alias, sample } => {
                let visible = left.filter(|_| *lateral);
                self.outer.extend(visible.cloned());
                let rows = self.query(query, &[])?;
                self.outer.truncate(self.outer.len() - usize::from(visible.is_some()));
                self.relation(rows, alias.as_ref()).and_then(|relation| self.sampled(relation, sample.as_ref()))
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                self.joined(None, table_with_joins)?.renamed(alias.as_ref())
            }
            TableFactor::MatchRecognize { alias, .. } => {
                self.pattern(factor).and_then(|rows| self.relation(rows, alias.as_ref()))
            }
            other => Err(unsupported(format!("`{other}` after FROM"))),
        }
    }

    /// Binds a WITH table, a view or a table. A name that has a schema is never that of a WITH table.
    pub(super) fn named_table(&mut self, name: &str, has_schema: bool, alias: Option<&TableAlias>) -> Result<Relation> {
        if !has_schema && let Some(relation) = self.common_table(name)? {
            return relation.renamed(alias);
        }
        match self.session.catalog.view(name) {
            Some(view) => self.view(view, alias),
            None => self.scan(name, alias, None, None),
        }
    }

    pub(super) fn is_stored_table(&self, name: &str, has_schema: bool) -> bool {
        let is_common = !has_schema && self.common_tables.iter().any(|table| table.has_name(name));
        !is_common && self.session.catalog.view(name).is_none()
    }

    /// Binds a scan of a table. `window` pairs a window with the name of its time column.
    pub(super) fn scan(
        &mut self,
        name: &str,
        alias: Option<&TableAlias>,
        window: Option<(Window, &str)>,
        as_of: Option<AsOf>,
    ) -> Result<Relation> {
        let table = self.session.table(name)?;
        let mut provider = TopicTable::new(self.session.access(&table)?, table, window, self.findings.clone())?;
        provider.as_of = as_of;
        let (alias, def, fields) = (alias_or(alias, name), provider.table.def.clone(), provider.fields.clone());
        let qualifier = self.qualifier(&fold_case(&alias.name.value))?;
        let mut relation = Relation::of_plan(table_scan(&qualifier, Arc::new(provider))?);

        let column = |name: &Option<String>| {
            let at = Field::Column(find_column(&def.columns, name.as_ref()?).ok()?);
            Some(relation.columns[fields.iter().position(|field| *field == at)?].value.expr.clone())
        };
        let key = def.key.as_ref().filter(|key| window.is_none() && !key.columns.is_empty());
        let key: Option<Arc<[Expr]>> = key.and_then(|key| key.selected_as.iter().map(column).collect());
        relation.columns.iter_mut().for_each(|column| column.key.clone_from(&key));
        relation.renamed(Some(&alias))
    }

    fn table_function(
        &mut self,
        (name, has_schema): (&str, bool),
        args: &[FunctionArg],
        alias: Option<&TableAlias>,
        left: Option<&Relation>,
    ) -> Result<Relation> {
        if let Some(call) = WindowCall::parse(&fold_case(name), args)? {
            return self.windows(call, alias);
        }
        let arguments = Arguments::of_list(args)?;
        match (&arguments.values[..], &arguments.named[..]) {
            ([ast::Expr::Subquery(query)], []) if name == SUBQUERY => {
                self.query(query, &[]).and_then(|rows| self.relation(rows, alias))
            }
            ([], [(clause, time)]) if clause == AS_OF => {
                if !self.is_stored_table(name, has_schema) {
                    return Err(Error::invalid(format!(
                        "FOR SYSTEM_TIME AS OF needs a table or a materialized view, and `{name}` is defined by WITH or CREATE VIEW"
                    )));
                }
                let as_of = self.as_of(time, left)?;
                self.scan(name, alias, None, Some(as_of))
            }
            (values, []) if let Some(function) = BASE.table_functions().get(&fold_case(name)) => {
                let input = Relation::one_row();
                let values = Scope::new(self, &input, "FROM").expressions(values.iter().copied())?;
                let constant = |value: Typed| {
                    let wide = match value.kind {
                        ColumnType::Date | ColumnType::Timestamp { .. } => ColumnType::Timestamp { digits: 9 },
                        ColumnType::String | ColumnType::Interval => ColumnType::Interval,
                        _ => return Ok(crate::functions::constant(&value.require(&ColumnType::BigInt, name)?)),
                    };
                    Ok::<_, Error>(crate::functions::constant(&value.cast(&wide)?.expr))
                };
                let values = values.into_iter().map(|value| {
                    constant(value)?.map(lit).ok_or_else(|| Error::invalid(format!("`{name}` takes only constants")))
                });
                let values = values.collect::<Result<Vec<_>>>()?;
                let provider =
                    function.create_table_provider_with_args(TableFunctionArgs::new(&values, &*BASE)).sql()?;
                let mut rows = Relation::of_plan(table_scan(&self.qualifier(name)?, provider)?).into_rows();
                let alias = alias_or(alias, name);
                rows.outputs[0].name.clone_from(&alias.name.value);
                self.relation(rows, Some(&alias))
            }
            _ => Err(Error::invalid(format!("there is no table function `{name}`"))
                .with_help("there are TUMBLE, HOP, CUMULATE, SESSION, UNNEST and generate_series")),
        }
    }

    fn as_of(&mut self, time: &ast::Expr, left: Option<&Relation>) -> Result<AsOf> {
        let misused = || Error::invalid("FOR SYSTEM_TIME AS OF takes a column of the left side, or PROCTIME()");
        if matches!(time, ast::Expr::Function(function) if usual_name(&function.name) == "now") {
            return Ok(AsOf::Now);
        }
        let time = Scope::new(self, left.ok_or_else(misused)?, "AS OF").expression(time)?;
        time.expr.try_as_col().cloned().map(AsOf::Column).ok_or_else(misused)
    }

    /// Binds TABLESAMPLE. Each row is sampled independently, whichever method is named.
    fn sampled(&mut self, relation: Relation, sample: Option<&TableSampleKind>) -> Result<Relation> {
        let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample else {
            return Ok(relation);
        };
        let is_plain = matches!(sample.name, Some(TableSampleMethod::Bernoulli | TableSampleMethod::System))
            && sample.seed.is_none()
            && sample.bucket.is_none()
            && sample.offset.is_none();
        let share = sample.quantity.as_ref().filter(|share| is_plain && share.unit != Some(TableSampleUnit::Rows));
        let share = share.ok_or_else(|| {
            unsupported(format!("`{sample}`")).with_help("write TABLESAMPLE BERNOULLI (10) for ten percent")
        })?;
        let input = Relation::one_row();
        let mut scope = Scope::new(self, &input, "TABLESAMPLE");
        let percent = scope.expression(&share.value)?.cast(&ColumnType::Double)?;
        let percent =
            percent.constant().and_then(|it| f64::try_from(it.clone()).ok()).filter(|it| (0.0..=100.0).contains(it));
        let share =
            percent.ok_or_else(|| Error::invalid("a sample's size must be a constant from 0 to 100 percent"))? / 100.0;
        let is_kept = compare(scope.scalar_call("random", Vec::new())?, Operator::Lt, Typed::double(share))?;
        Ok(Relation { plan: filter(relation.plan, Some(is_kept))?, ..relation })
    }
}
