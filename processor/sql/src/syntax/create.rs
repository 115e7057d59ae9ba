//! Parses CREATE of a table, a view or a job.

use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_types::{Error, ErrorCode, Result};

use super::{Insert, KINDS, Kind, Options, Statement, TableBody, Words};

#[derive(Clone)]
pub(crate) enum JobBody {
    View(Box<Query>),
    Insert(Insert),
}

#[derive(Clone)]
pub(crate) struct CreateJob {
    pub name: String,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub options: Options,
    pub body: JobBody,
}

impl CreateJob {
    pub fn query(&self) -> &Query {
        match &self.body {
            JobBody::View(query) | JobBody::Insert(Insert { query, .. }) => query,
        }
    }

    pub fn kind(&self) -> Kind {
        if matches!(self.body, JobBody::View(_)) { Kind::MaterializedView } else { Kind::Job }
    }
}

/// CREATE VIEW, or CREATE TABLE AS.
#[derive(Clone)]
pub(crate) struct NamedQuery {
    pub name: String,
    pub if_not_exists: bool,
    pub or_replace: bool,
    /// The names of the first columns, if they are not to be those that the query gives.
    pub columns: Vec<String>,
    pub options: Options,
    pub query: Box<Query>,
}

#[derive(Clone)]
pub(crate) struct CreateTable {
    pub name: String,
    pub if_not_exists: bool,
    pub body: TableBody,
    pub options: Options,
}

impl Words<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let or_replace = self.take("OR REPLACE");
        if self.sees("TEMPORARY") || self.sees("TEMP") {
            let refusal = Error::invalid("temporary tables and views are not supported");
            return Err(refusal.with_code(ErrorCode::Unsupported).with_help("create an ordinary one, and drop it"));
        }
        let kind = self.kind().ok_or_else(|| self.expected(KINDS))?;
        let instead = match kind {
            Kind::Function => Some(("a function", "create another, and use it in CREATE OR REPLACE of each view")),
            Kind::Index => Some(("an index", "drop it first")),
            Kind::Table => Some(("a table", "use ALTER TABLE … ADD COLUMN, or drop it first")),
            _ => None,
        };
        if let Some((noun, help)) = instead.filter(|_| or_replace) {
            return Err(Error::invalid(format!("{noun} cannot be replaced")).with_help(help));
        }
        match kind {
            Kind::Function => return self.function().map(Statement::CreateFunction),
            Kind::Secret => return self.secret(or_replace),
            Kind::Sink => return self.sink(or_replace).map(Statement::CreateSink),
            Kind::Index => return self.create_index().map(Statement::CreateIndex),
            Kind::Table | Kind::View | Kind::MaterializedView | Kind::Job => {}
        }
        let (if_not_exists, name) = (self.if_not_exists(or_replace)?, self.name()?);
        let has_body = kind == Kind::Table && !self.sees("WITH") && !self.sees("AS");
        let body = if has_body { self.table_body()? } else { TableBody::default() };
        let columns = if kind == Kind::View { self.column_names()? } else { Vec::new() };
        let options = self.options()?;
        if kind == Kind::Table && (has_body || !self.sees("AS")) {
            return Ok(Statement::CreateTable(CreateTable { name, if_not_exists, body, options }));
        }
        self.require("AS")?;
        let body = match kind {
            Kind::Job => JobBody::Insert(self.insert()?),
            Kind::MaterializedView => JobBody::View(self.query()?),
            _ => {
                let named = NamedQuery { name, if_not_exists, or_replace, columns, options, query: self.query()? };
                return Ok(if kind == Kind::View {
                    Statement::CreateView(named)
                } else {
                    Statement::CreateTableAs(named)
                });
            }
        };
        Ok(Statement::CreateJob(CreateJob { name, if_not_exists, or_replace, options, body }))
    }

    pub(super) fn column_names(&mut self) -> Result<Vec<String>> {
        if self.parser.peek_token().token == Token::LParen { self.list(Self::name) } else { Ok(Vec::new()) }
    }

    pub(super) fn if_not_exists(&mut self, or_replace: bool) -> Result<bool> {
        match self.take("IF NOT EXISTS") {
            true if or_replace => {
                Err(Error::invalid("OR REPLACE and IF NOT EXISTS say the opposite").with_help("leave one out"))
            }
            is_given => Ok(is_given),
        }
    }
}
