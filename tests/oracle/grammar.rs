//! Makes random tables, expressions and queries from a file of templates, such as `postgres.txt`.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// How many rows the table of the expressions has.
pub const ROWS: usize = 10;

/// The sections whose templates are expressions. They go in brackets where they fill a hole.
const TYPES: [&str; 16] = [
    "int",
    "decimal",
    "double",
    "inexact",
    "text",
    "bool",
    "date",
    "time",
    "timestamp",
    "clock",
    "interval",
    "bytes",
    "json",
    "uuid",
    "ints",
    "texts",
];

/// Each section's templates.
pub struct Grammar(BTreeMap<String, Vec<String>>);

pub struct Generator<'a> {
    grammar: &'a Grammar,
    random: Xoshiro256PlusPlus,
}

pub struct Table {
    /// Each with its type, and a literal for each row.
    pub columns: Vec<(String, String, Vec<String>)>,
}

pub fn listed(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

impl Table {
    /// They create it and fill it. `key` follows the columns.
    pub fn statements(&self, name: &str, key: &str) -> [String; 2] {
        let columns = &self.columns;
        let declared = listed(columns.len(), |at| format!("{} {}", columns[at].0, columns[at].1));
        let row = |row: usize| format!("({})", listed(columns.len(), |at| columns[at].2[row].clone()));
        [
            format!("CREATE TABLE {name} ({declared}{key})"),
            format!("INSERT INTO {name} VALUES {}", listed(columns[0].2.len(), row)),
        ]
    }

    /// The row's values of the columns that the expression names.
    pub fn values_in(&self, expr: &str, row: usize) -> String {
        let is_used = |name: &str| expr.split(|it: char| !it.is_alphanumeric()).any(|word| word == name);
        let used = self.columns.iter().filter(|(name, ..)| is_used(name));
        used.map(|(name, _, values)| format!("{name} = {}", values[row])).collect::<Vec<_>>().join(", ")
    }
}

impl Grammar {
    pub fn read(name: &str) -> Self {
        let text = std::fs::read_to_string(super::repository(&format!("tests/oracle/{name}.txt"))).unwrap();
        let (mut sections, mut section) = (BTreeMap::<_, Vec<_>>::new(), "");
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.strip_prefix('[').and_then(|rest| rest.split_once("] ").or(rest.strip_suffix(']').zip(Some(""))))
            {
                Some((name, rest)) => {
                    section = name;
                    sections.entry(name.to_owned()).or_default().extend(templates(rest));
                }
                None => sections.get_mut(section).unwrap().extend(templates(line)),
            }
        }
        Self(sections)
    }

    pub fn section(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// Each word of its templates, in lower case.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let templates = self.0.iter().filter(|(name, _)| *name != "setup").flat_map(|(_, templates)| templates);
        templates
            .flat_map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_' && it != '$'))
            .map(str::to_lowercase)
    }

    fn expressions(&self) -> Vec<(&'static str, &String)> {
        TYPES.iter().flat_map(|kind| self.section(kind).iter().map(move |template| (*kind, template))).collect()
    }

    pub fn generator(&self, seed: u64) -> Generator<'_> {
        Generator { grammar: self, random: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    /// The section that the text after a `$` names.
    fn hole<'t>(&self, text: &'t str) -> Option<&'t str> {
        Some(&text[..text.find(|it: char| !it.is_ascii_lowercase() && it != '_').unwrap_or(text.len())])
            .filter(|name| self.0.contains_key(*name))
    }

    fn is_leaf(&self, template: &str) -> bool {
        template.split('$').skip(1).all(|rest| self.hole(rest).is_none_or(|name| !TYPES.contains(&name)))
    }
}

fn templates(line: &str) -> impl Iterator<Item = String> {
    line.split(";;").map(str::trim).filter(|template| !template.is_empty()).map(str::to_owned)
}

impl Generator<'_> {
    fn fill(&mut self, template: &str, depth: usize) -> String {
        let mut parts = template.split('$');
        let mut text = parts.next().unwrap().to_owned();
        for part in parts {
            let Some(name) = self.grammar.hole(part) else {
                text += &format!("${part}");
                continue;
            };
            let is_leaf = depth == 0 || self.random.random_bool(0.6);
            let all = &self.grammar.0[name];
            let choices: Vec<_> =
                all.iter().filter(|it| !TYPES.contains(&name) || self.grammar.is_leaf(it) == is_leaf).collect();
            // Columns are listed first, and are chosen more often than the rest.
            let columns = choices
                .iter()
                .take_while(|it| {
                    TYPES.contains(&name) && it.chars().all(char::is_alphanumeric) && !it.starts_with(char::is_numeric)
                })
                .count();
            let choices = if columns > 0 && self.random.random_bool(0.65) { &choices[..columns] } else { &choices[..] };
            let chosen = *choices.choose(&mut self.random).unwrap_or_else(|| panic!("[{name}] lacks a template"));
            let filled = self.fill(chosen, depth.saturating_sub(1));
            let is_bare = !TYPES.contains(&name) || filled.chars().all(char::is_alphanumeric);
            text += &if is_bare { filled } else { format!("({filled})") };
            text += &part[name.len()..];
        }
        text
    }

    /// With the name of its type. Each template is as likely as any other.
    pub fn expression(&mut self) -> (&'static str, String) {
        let (kind, template) = *self.grammar.expressions().choose(&mut self.random).unwrap();
        (kind, self.fill(template, 2))
    }

    /// One of each template, with the name of its type.
    pub fn each_expression(&mut self) -> Vec<(&'static str, String)> {
        self.grammar.expressions().into_iter().map(|(kind, template)| (kind, self.fill(template, 0))).collect()
    }

    /// With whether a view can run it.
    pub fn query(&mut self) -> (String, bool) {
        let sections = [("query", true), ("typed_query", false)];
        let all: Vec<_> = sections
            .iter()
            .flat_map(|(name, runs)| self.grammar.0[*name].iter().map(move |template| (template, *runs)))
            .collect();
        let (template, runs_as_view) = *all.choose(&mut self.random).unwrap();
        (self.fill(template, 0), runs_as_view)
    }

    /// Its columns are the sections `[GROUP NAME TYPE]`.
    pub fn table(&mut self, group: &str, rows: usize) -> Table {
        let columns = self.grammar.0.iter().filter_map(|(section, values)| {
            Some((section.strip_prefix(group)?.strip_prefix(' ')?.split_once(' ')?, values))
        });
        let mut table = vec![("id".to_owned(), "INT".to_owned(), (0..rows).map(|row| row.to_string()).collect())];
        for ((name, kind), values) in columns {
            let value = |_| match self.random.random_bool(0.12) {
                true => "NULL".to_owned(),
                false => values.choose(&mut self.random).unwrap().clone(),
            };
            table.push((name.to_owned(), kind.to_owned(), (0..rows).map(value).collect()));
        }
        Table { columns: table }
    }
}
