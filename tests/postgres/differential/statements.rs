//! Composes random writes and queries, with literals or with parameters.

use std::collections::BTreeSet;
use std::fmt;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;

use super::tables::{AMOUNT, CITY, Column, Table};

const PATTERNS: &[&str] = &["a%", "ab%", "a_", "a\\%%", "a\\\\%", "%b", "é%", "%", "", "a"];

/// No `INT` equals any of these, so a range of keys must round them the right way.
const ODD_NUMBERS: &[&str] = &["1.5", "-0.5", "3000000000", "-3000000000"];

pub struct Statement {
    pub text: String,
    /// It makes an INSERT an upsert.
    pub suffix_for_postgres: String,
    /// With them, the statement is prepared.
    pub parameters: Option<Vec<Option<String>>>,
}

impl Statement {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), suffix_for_postgres: String::new(), parameters: None }
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.parameters {
            Some(parameters) => write!(out, "{} /* {parameters:?} */", self.text),
            None => out.write_str(&self.text),
        }
    }
}

pub struct Composer<'a> {
    random: &'a mut Random,
    table: &'static Table,
    parameters: Option<Vec<Option<String>>>,
}

impl<'a> Composer<'a> {
    pub fn new(random: &'a mut Random, table: &'static Table) -> Self {
        let parameters = random.random_bool(0.5).then(Vec::new);
        Self { random, table, parameters }
    }

    fn finish(self, text: &str) -> Statement {
        Statement { parameters: self.parameters, ..Statement::plain(text) }
    }

    fn one_of(&mut self, texts: &[&'static str]) -> &'static str {
        texts.choose(self.random).unwrap()
    }

    fn sample(&mut self, column: &Column, chance_of_null: f64) -> Option<&'static str> {
        (!self.random.random_bool(chance_of_null)).then(|| self.one_of(column.values))
    }

    /// Returns the value as a literal, or the name of a new parameter that has it.
    fn bind(&mut self, value: Option<&str>, is_bare: bool) -> String {
        if let Some(parameters) = &mut self.parameters {
            parameters.push(value.map(str::to_owned));
            return format!("${}", parameters.len());
        }
        match value {
            None => "NULL".to_owned(),
            Some(text) if is_bare => text.to_owned(),
            Some(text) => format!("'{}'", text.replace('\'', "''")),
        }
    }

    fn value(&mut self, column: &Column, chance_of_null: f64) -> String {
        let sample = self.sample(column, chance_of_null);
        self.bind(sample, column.is_bare())
    }

    /// Returns something to compare the column with.
    fn operand(&mut self, column: &Column) -> String {
        if column.is_integer() && self.random.random_bool(0.1) {
            return self.one_of(ODD_NUMBERS).to_owned();
        }
        self.value(column, 0.03)
    }

    fn array(&mut self, column: &Column) -> String {
        let mut items = Vec::new();
        for _ in 0..self.random.random_range(0..5) {
            let quoted = self.sample(column, 0.1).map(|text| format!("\"{}\"", text.replace('\\', "\\\\")));
            items.push(quoted.unwrap_or_else(|| "NULL".to_owned()));
        }
        self.bind(Some(&format!("{{{}}}", items.join(","))), false)
    }

    fn comparison(&mut self, column: &Column) -> String {
        let name = column.name;
        match self.random.random_range(0..12) {
            0 | 1 => format!("{name} = {}", self.operand(column)),
            2 => {
                let items = Vec::from_iter((0..3).map(|_| self.value(column, 0.1)));
                format!("{name} {} ({})", self.one_of(&["IN", "IN", "IN", "NOT IN"]), items.join(", "))
            }
            3 => format!("{name} = ANY({})", self.array(column)),
            4 => format!("{name} BETWEEN {} AND {}", self.operand(column), self.operand(column)),
            5 => format!("{name} {}", self.one_of(&["IS NULL", "IS NULL", "IS NOT NULL"])),
            6 => format!("{} {} {name}", self.operand(column), self.one_of(&["<", "<=", ">", ">="])),
            7 | 8 if column.kind == "TEXT" => {
                let pattern = self.one_of(PATTERNS);
                format!("{name} LIKE {}", self.bind(Some(pattern), false))
            }
            _ => format!("{name} {} {}", self.one_of(&["<", "<=", ">", ">=", "<>"]), self.operand(column)),
        }
    }

    fn equalities(&mut self, columns: &[Column]) -> Vec<String> {
        columns.iter().map(|column| format!("{} = {}", column.name, self.operand(column))).collect()
    }

    /// Fixes some first columns, and compares the next.
    fn prefix_and_comparison(&mut self, columns: &[Column]) -> String {
        let length = self.random.random_range(0..columns.len());
        let mut parts = self.equalities(&columns[..length]);
        parts.push(self.comparison(&columns[length]));
        parts.join(" AND ")
    }

    fn condition(&mut self) -> String {
        let Table { key, others, .. } = self.table;
        match self.random.random_range(0..12) {
            0 | 1 => self.equalities(key).join(" AND "),
            2 => self.equalities(&key[..1]).remove(0),
            3..6 => self.prefix_and_comparison(key),
            6 | 7 => self.prefix_and_comparison(others),
            8 | 9 => {
                let column = [*key, *others].choose(self.random).copied().unwrap().choose(self.random).unwrap();
                self.comparison(column)
            }
            10 => format!("({} OR {})", self.condition(), self.condition()),
            _ => format!("{} AND {}({})", self.condition(), self.one_of(&["", "", "NOT "]), self.condition()),
        }
    }

    fn filter(&mut self, chance: f64) -> String {
        if self.random.random_bool(chance) { format!(" WHERE {}", self.condition()) } else { String::new() }
    }

    /// The order ends with the whole key, so that it has no ties.
    fn order_and_limit(&mut self) -> String {
        let Table { key, others, .. } = self.table;
        let first = others.choose(self.random).filter(|_| self.random.random_bool(0.25));
        let (usual, mut terms) = (self.one_of(&["", " DESC"]), Vec::new());
        for column in first.into_iter().chain(*key) {
            let is_odd = self.random.random_bool(0.15);
            let direction =
                if is_odd { self.one_of(&["", " DESC", " NULLS FIRST", " DESC NULLS LAST"]) } else { usual };
            terms.push(format!("{}{direction}", column.name));
        }
        let mut clauses = format!(" ORDER BY {}", terms.join(", "));
        for (word, chance, counts) in [("LIMIT", 0.8, ["0", "1", "2", "5"]), ("OFFSET", 0.3, ["0", "1", "1", "3"])] {
            if self.random.random_bool(chance) {
                let count = self.one_of(&counts);
                clauses += &format!(" {word} {}", self.bind(Some(count), true));
            }
        }
        clauses
    }

    pub fn query(mut self) -> Statement {
        let Table { name, key, others, .. } = self.table;
        let text = match self.random.random_range(0..10) {
            0 | 1 => format!("SELECT * FROM {name} WHERE {}", self.equalities(key).join(" AND ")),
            2 => format!("SELECT count(*) FROM {name}{}", self.filter(0.7)),
            3 => format!("SELECT {} FROM {name}{}", others[0].name, self.filter(0.9)),
            4..7 => format!("SELECT * FROM {name}{}", self.filter(1.0)),
            _ => format!("SELECT * FROM {name}{}{}", self.filter(0.6), self.order_and_limit()),
        };
        self.finish(&text)
    }

    pub fn upsert(mut self) -> Statement {
        let (table, mut keys, mut rows) = (self.table, BTreeSet::new(), Vec::new());
        for _ in 0..self.random.random_range(1..12) {
            let key = Vec::from_iter(table.key.iter().map(|column| self.one_of(column.values)));
            // PostgreSQL refuses a statement that writes a row twice.
            if keys.insert(key.clone()) {
                let bind = |(column, value): (&Column, &str)| self.bind(Some(value), column.is_bare());
                let key = Vec::from_iter(table.key.iter().zip(key).map(bind)).join(", ");
                rows.push(format!("({key}, {}, {})", self.value(&CITY, 0.2), self.value(&AMOUNT, 0.2)));
            }
        }
        let replace = "DO UPDATE SET city = excluded.city, amount = excluded.amount";
        Statement {
            suffix_for_postgres: format!(" ON CONFLICT ({}) {replace}", table.key_list()),
            ..self.finish(&format!("INSERT INTO {} VALUES {}", table.name, rows.join(", ")))
        }
    }

    pub fn write(mut self) -> Statement {
        let name = self.table.name;
        let text = match self.random.random_range(0..30) {
            0 => format!("TRUNCATE {name}"),
            1..6 => format!("DELETE FROM {name}{}", self.filter(0.95)),
            6..10 => format!("UPDATE {name} SET amount = amount + {}{}", self.value(&AMOUNT, 0.0), self.filter(0.9)),
            10..14 => {
                let (city, amount) = (self.value(&CITY, 0.2), self.value(&AMOUNT, 0.2));
                format!("UPDATE {name} SET city = {city}, amount = coalesce({amount}, amount){}", self.filter(0.9))
            }
            _ => return self.upsert(),
        };
        self.finish(&text)
    }
}
