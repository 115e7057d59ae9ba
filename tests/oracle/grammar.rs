//! Makes random tables, expressions and queries from `grammar.txt`.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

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

/// A table's columns, each with its type and a literal for each row.
pub type Table = Vec<(String, String, Vec<String>)>;

impl Grammar {
    pub fn read() -> Self {
        let text = std::fs::read_to_string(super::repository("tests/oracle/grammar.txt")).unwrap();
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
        let all: Vec<_> =
            TYPES.iter().flat_map(|kind| self.grammar.0[*kind].iter().map(move |template| (*kind, template))).collect();
        let (kind, template) = *all.choose(&mut self.random).unwrap();
        (kind, self.fill(template, 2))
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
        table
    }
}
