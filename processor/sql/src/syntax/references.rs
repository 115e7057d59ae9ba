//! Finds the tables and views that a statement names, without a catalog, and renames one of them in its text.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Ident, Query, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_types::names::fold_case;
use logmill_types::{Error, Result};

use super::definition::range_of;
use super::{AS_OF, JobBody, Statement, parse, quote_name, tokens, windows};

struct Reference {
    name: Ident,
    /// Whether the query's columns are qualified with this name, since no alias follows it.
    is_qualifier: bool,
    /// Whether an alias can be written straight after the name.
    takes_alias: bool,
}

/// The tables of one WITH clause.
struct Scope {
    tables: Vec<(String, *const Query)>,
    /// How many of them the part of the query that is being visited can see.
    visible: usize,
}

#[derive(Default)]
struct Finder {
    scopes: Vec<Scope>,
    found: Vec<Reference>,
    /// The name of every WITH table.
    defined: Vec<String>,
}

impl Visitor for Finder {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let tables: Vec<_> = tables.map(|it| (fold_case(&it.alias.name.value), &raw const *it.query)).collect();
        self.defined.extend(tables.iter().map(|(name, _)| name.clone()));
        self.scopes.push(Scope { tables, visible: usize::from(query.with.as_ref().is_some_and(|it| it.recursive)) });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some(outer) = self.scopes.last_mut() {
            outer.visible += usize::from(outer.tables.iter().any(|(_, own)| std::ptr::eq(*own, query)));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, alias, args, .. } = factor else { return ControlFlow::Continue(()) };
        let (own, mut is_qualified) = (name.0.last().and_then(|part| part.as_ident()), name.0.len() > 1);
        let table = match args.as_ref().map(|args| &args.args[..]) {
            None => own,
            Some([only]) if windows::name_and_value(only).0.as_deref() == Some(AS_OF) => own,
            Some(arguments) => {
                let parts = own.and_then(|function| windows::table_argument(&function.value, arguments));
                is_qualified = parts.is_some_and(|parts| parts.len() > 1);
                parts.and_then(<[Ident]>::last)
            }
        };
        let mut visible = self.scopes.iter().flat_map(|scope| scope.tables.iter().take(scope.visible));
        let table = table.filter(|table| is_qualified || !visible.any(|(name, _)| *name == fold_case(&table.value)));
        let (is_qualifier, takes_alias) = (alias.is_none(), args.is_none());
        self.found.extend(table.map(|name| Reference { name: name.clone(), is_qualifier, takes_alias }));
        ControlFlow::Continue(())
    }
}

fn find(query: &Query) -> Finder {
    let mut finder = Finder::default();
    let _ = query.visit(&mut finder);
    finder
}

/// Returns the distinct names of the tables and views that the query reads.
pub(crate) fn tables_read(query: &Query) -> Vec<String> {
    let mut names: Vec<_> = find(query).found.into_iter().map(|it| it.name.value).collect();
    names.sort_by_key(|name| fold_case(name));
    names.dedup_by_key(|name| fold_case(name));
    names
}

/// Returns the statement of a view or a job, with `to` wherever it reads or writes `from`.
pub(crate) fn with_table_renamed(source: &str, from: &str, to: &str) -> Result<String> {
    let (statement, tokens) = (parse(source)?, tokens::tokenize(source)?);
    let Some(Finder { found, defined, .. }) = statement.defining_query().map(find) else {
        return Ok(source.to_owned());
    };
    let is =
        |token: &Token, name: &str| matches!(token, Token::Word(word) if fold_case(&word.value) == fold_case(name));
    // The old name stays as an alias if columns are qualified with it, or if the new name has another meaning here.
    let needs_alias = tokens.windows(2).any(|it| is(&it[0].token, from) && it[1].token == Token::Period)
        || tokens.windows(2).any(|it| is(&it[0].token, to) && it[1].token == Token::Period);
    let mut edits = Vec::new();
    for Reference { name, is_qualifier, takes_alias } in found {
        if fold_case(&name.value) != fold_case(from) {
            continue;
        } else if needs_alias && is_qualifier && !takes_alias {
            return Err(Error::invalid(format!("its query qualifies columns with `{from}`"))
                .with_help("give the table an alias there first, with CREATE OR REPLACE"));
        }
        let range = range_of(source, name.span);
        let hidden = defined.contains(&fold_case(to)) && !source[..range.start].trim_end().ends_with('.');
        let alias = if needs_alias && is_qualifier { format!(" AS {name}") } else { String::new() };
        edits.push((range, format!("{}{}{alias}", if hidden { "public." } else { "" }, quote_name(to))));
    }
    if let Statement::CreateJob(super::CreateJob { body: JobBody::Insert(insert), .. }) = &statement
        && fold_case(&insert.table) == fold_case(from)
    {
        let mut after_into = tokens.iter().skip_while(|it| !super::keywords::is_word(&it.token, "INTO")).skip(1);
        edits.extend(after_into.find(|it| is(&it.token, from)).map(|it| (range_of(source, it.span), quote_name(to))));
    }
    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut text = source.to_owned();
    edits.into_iter().for_each(|(range, new)| text.replace_range(range, &new));
    Ok(text)
}

#[cfg(test)]
#[test]
fn a_rename_changes_only_the_names_that_mean_the_table() {
    for (before, after) in [
        ("SELECT t, 't' FROM T -- t", "SELECT t, 't' FROM u -- t"),
        ("SELECT 'é', t.a\nFROM t JOIN t AS b USING (a)", "SELECT 'é', t.a\nFROM u AS t JOIN u AS b USING (a)"),
        (
            "WITH t AS (SELECT * FROM t) SELECT * FROM t, public.t x",
            "WITH t AS (SELECT * FROM u) SELECT * FROM t, public.u x",
        ),
        ("WITH u AS (SELECT 1) SELECT * FROM t", "WITH u AS (SELECT 1) SELECT * FROM public.u"),
        ("SELECT * FROM TABLE(HOP(TABLE t, t, x, y))", "SELECT * FROM TABLE(HOP(TABLE u, t, x, y))"),
        (
            "SELECT (SELECT 1 FROM t) FROM a JOIN t FOR SYSTEM_TIME AS OF a.at ON true",
            "SELECT (SELECT 1 FROM u) FROM a JOIN u FOR SYSTEM_TIME AS OF a.at ON true",
        ),
    ] {
        let renamed = with_table_renamed(&format!("CREATE VIEW v AS {before}"), "t", "u").unwrap();
        assert_eq!(renamed, format!("CREATE VIEW v AS {after}"));
    }
}
