//! Prepares a statement: decides who answers it, and finds the types of its parameters and columns.

use std::sync::Arc;

use logmill_engine::connection::{Prepared, SqlType, StatementKind, TextValue};
use logmill_pg_catalog::{CatalogQuery, Oid};
use logmill_types::limits::MAX_STATEMENT_BYTES;
use logmill_types::statements;
use logmill_types::units::format_size;
use parking_lot::Mutex;

use super::Session;
use crate::copy::Options;
use crate::failure::{Failure, Outcome, state};
use crate::syntax::{self, Command, Cursor, Parsed};
use crate::types::{Column, Scalar, TEXT, Type, UNKNOWN, decimal_for};

/// The longest text of a simple query, which may hold many statements.
const MAX_SCRIPT_BYTES: usize = 2 * MAX_STATEMENT_BYTES;

/// The protocol counts columns and parameters in 16 bits. Some messages about columns have a lower limit in pgwire.
const MAX_COLUMNS: usize = 10_000;
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// An estimate of the memory that a plan takes for each byte of its text.
const PLAN_BYTES_PER_BYTE: usize = 8;

pub(super) struct Statement {
    pub action: Action,
    pub parameters: Vec<Type>,
    /// It is `None` if the statement returns no rows, and for FETCH, whose columns are those of its cursor.
    pub columns: Option<Arc<[Column]>>,
    /// An estimate of its memory.
    pub bytes: usize,
}

impl Statement {
    pub fn command(&self) -> Option<&Command> {
        if let Action::Command(command) = &self.action { Some(command) } else { None }
    }
}

pub(super) enum Action {
    Engine(Plan),
    Catalog(Arc<CatalogQuery>),
    Command(Command),
    Declare(Cursor, Arc<Statement>),
    CopyOut(Arc<Statement>, Options),
}

pub(super) struct Plan {
    pub prepared: Arc<Prepared>,
    /// It is set if the client declared a parameter as `numeric`.
    decimals: Option<Box<DecimalPlans>>,
}

type Declared = Vec<Option<SqlType>>;

/// PostgreSQL's `numeric` has any number of digits, and the engine's decimals have a fixed scale. So that no value is
/// rounded, a statement with such a parameter is planned again whenever a value needs another type than the last did.
struct DecimalPlans {
    text: String,
    latest: Mutex<(Declared, Arc<Prepared>)>,
}

fn has_decimal(kind: &SqlType) -> bool {
    match kind {
        SqlType::Array(element) => has_decimal(element),
        _ => matches!(kind, SqlType::Decimal { .. }),
    }
}

fn too_long(limit: usize) -> Failure {
    Failure::too_large(format!("the SQL text is longer than {}", format_size(limit as u64)))
        .with_hint("use parameters, COPY or several shorter queries")
}

pub(super) fn split(script: &str) -> Outcome<Vec<&str>> {
    if script.len() > MAX_SCRIPT_BYTES {
        return Err(too_long(MAX_SCRIPT_BYTES));
    }
    Ok(statements::split(script).into_iter().map(|statement| statement.text).collect())
}

pub(super) fn check_width(columns: &[Column]) -> Outcome {
    if columns.len() > MAX_COLUMNS {
        return Err(Failure::too_large(format!("a row can have {MAX_COLUMNS} columns")).with_hint("name fewer"));
    }
    Ok(())
}

/// Returns the type of each parameter. A type that the client has declared wins over the one that was inferred.
fn parameter_types(declared: &[Oid], inferred: &[Type]) -> Vec<Type> {
    let at = |at: usize| match declared.get(at) {
        Some(oid @ 1..) => Type::new(*oid),
        _ => inferred.get(at).copied().unwrap_or_else(|| Type::new(TEXT)),
    };
    (0..declared.len().max(inferred.len())).map(at).collect()
}

impl Session {
    /// Prepares one statement, or the empty text. In `declared`, 0 asks for a parameter's type to be inferred.
    pub(super) async fn prepare(&mut self, text: &str, declared: &[Oid]) -> Outcome<Statement> {
        if text.len() > MAX_STATEMENT_BYTES {
            return Err(too_long(MAX_STATEMENT_BYTES));
        }
        let declared = Vec::from_iter(declared.iter().map(|oid| if *oid == UNKNOWN { 0 } else { *oid }));
        let parsed = if text.is_empty() { Parsed::Command(Command::Empty) } else { syntax::parse(text)? };
        self.transaction.admit(if let Parsed::Command(command) = &parsed { Some(command) } else { None })?;
        let bytes = text.len() * PLAN_BYTES_PER_BYTE + declared.len() * size_of::<Type>();
        let (action, parameters, columns) = match parsed {
            Parsed::Other => return self.prepare_plan(text, &declared, bytes).await,
            Parsed::Command(command) => {
                let named = |name: &str| Column { name: name.to_owned(), kind: Type::new(TEXT) };
                let columns = match command {
                    Command::Show(name) => Some([named(name)].into()),
                    Command::ShowAll => Some(["name", "setting", "description"].map(named).into()),
                    _ => None,
                };
                (Action::Command(command), parameter_types(&declared, &[]), columns)
            }
            Parsed::Declare(cursor, query) => {
                let query = self.prepare_query(&query, &declared, bytes).await?;
                (Action::Declare(cursor, query.clone()), query.parameters.clone(), None)
            }
            Parsed::CopyOut(query, options) => {
                let query = self.prepare_query(&query, &declared, bytes).await?;
                (Action::CopyOut(query.clone(), options), query.parameters.clone(), None)
            }
        };
        Ok(Statement { action, parameters, columns, bytes })
    }

    /// Prepares the statement inside DECLARE or COPY.
    async fn prepare_query(&mut self, text: &str, declared: &[Oid], bytes: usize) -> Outcome<Arc<Statement>> {
        let query = self.prepare_plan(text, declared, bytes).await?;
        match &query.action {
            Action::Engine(plan) if !matches!(plan.prepared.kind, StatementKind::Query | StatementKind::Subscribe) => {
                Err(Failure::new(state::SYNTAX_ERROR, "DECLARE and COPY take only a query or SUBSCRIBE"))
            }
            _ => Ok(Arc::new(query)),
        }
    }

    async fn prepare_plan(&mut self, text: &str, declared: &[Oid], bytes: usize) -> Outcome<Statement> {
        let (action, inferred, columns) = match CatalogQuery::prepare(text, declared).transpose()? {
            Some(query) => {
                let inferred = Vec::from_iter(query.parameters.iter().copied().map(Type::new));
                let column = |(name, oid): &(String, Oid)| Column { name: name.clone(), kind: Type::new(*oid) };
                let columns = query.columns.iter().map(column).collect();
                (Action::Catalog(Arc::new(query)), inferred, Some(columns))
            }
            None => {
                let plan = self.plan(text, declared).await?;
                let inferred = plan.prepared.parameters.iter().map(Type::of).collect();
                let columns = plan.columns();
                (Action::Engine(plan), inferred, columns)
            }
        };
        columns.as_deref().map_or(Ok(()), check_width)?;
        if inferred.len() > MAX_PARAMETERS {
            return Err(Failure::too_large(format!("a statement can have {MAX_PARAMETERS} parameters")));
        }
        let bytes = bytes + (inferred.len() + columns.as_deref().map_or(0, <[_]>::len)) * 2 * size_of::<Column>();
        Ok(Statement { action, parameters: parameter_types(declared, &inferred), columns, bytes })
    }

    async fn plan(&mut self, text: &str, declared: &[Oid]) -> Outcome<Plan> {
        let for_engine = |(at, oid): (usize, &Oid)| match Type::known(*oid) {
            None if *oid != 0 => {
                let problem = format!("parameter ${} has the type with id {oid}, which is not supported", at + 1);
                Err(Failure::unsupported(problem).with_hint("send it as text"))
            }
            known => Ok(known.map(Type::for_engine)),
        };
        let declared: Declared = declared.iter().enumerate().map(for_engine).collect::<Outcome<_>>()?;
        let prepared = self.call_prepare(text, &declared).await?;
        let decimals = declared.iter().flatten().any(has_decimal).then(|| {
            Box::new(DecimalPlans { text: text.to_owned(), latest: Mutex::new((declared, prepared.clone())) })
        });
        Ok(Plan { prepared, decimals })
    }

    async fn call_prepare(&mut self, text: &str, declared: &Declared) -> Outcome<Arc<Prepared>> {
        // It may be part of a write, which a client that has already left still expects to happen.
        let watch = self.watch(StatementKind::Insert);
        Ok(self.interrupts.call(watch, &mut self.socket, self.sql.prepare(text, declared)).await??)
    }

    /// Returns the form of the statement whose parameters hold these values exactly.
    pub(super) async fn plan_for(&mut self, plan: &Plan, values: &[TextValue]) -> Outcome<Arc<Prepared>> {
        let Some(decimals) = &plan.decimals else { return Ok(plan.prepared.clone()) };
        let (latest, prepared) = decimals.latest.lock().clone();
        let fitted = |(kind, value): (&Option<SqlType>, &TextValue)| match (kind, value) {
            (Some(SqlType::Decimal { .. }), Some(text)) => Some(decimal_for(text)),
            (Some(array), Some(text)) if has_decimal(array) => Some(SqlType::Array(Box::new(decimal_for(text)))),
            _ => kind.clone(),
        };
        let wanted: Declared = latest.iter().zip(values).map(fitted).collect();
        if wanted == latest {
            return Ok(prepared);
        }
        let prepared = Box::pin(self.call_prepare(&decimals.text, &wanted)).await?;
        let oids = |prepared: &Prepared| Vec::from_iter(prepared.columns.iter().map(|it| Type::of(&it.kind).oid));
        if oids(&prepared) != oids(&plan.prepared) {
            return Err(Failure::unsupported("the result's types have changed since the statement was prepared")
                .with_hint("prepare it again"));
        }
        *decimals.latest.lock() = (wanted, prepared.clone());
        Ok(prepared)
    }
}

impl Plan {
    fn columns(&self) -> Option<Arc<[Column]>> {
        let Prepared { kind, columns, .. } = &*self.prepared;
        let described = columns.iter().map(Column::from).map(|mut column| {
            // The scale of a result may depend on that of a parameter.
            if self.decimals.is_some() && column.kind.scalar == Scalar::Numeric {
                column.kind.modifier = -1;
            }
            column
        });
        (!columns.is_empty() || *kind == StatementKind::Query).then(|| described.collect())
    }
}
