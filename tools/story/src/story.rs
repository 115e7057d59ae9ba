//! Reads a story, and compares what its commands print with what it expects.

use std::fmt;

use futures::future::LocalBoxFuture;
use logmill_log::disk::SimulatedDisk;
use logmill_types::{Error, Result};

use crate::command::Command;
use crate::perform::{Seen, perform};
use crate::{Setup, Simulated};

struct Passage {
    line: usize,
    text: String,
    expected: Vec<String>,
}

pub struct Story(Vec<(Passage, Command)>);

/// A command that did not print what was expected.
#[derive(Debug)]
pub struct Difference {
    pub line: usize,
    pub command: String,
    pub expected: Vec<String>,
    pub printed: Vec<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.line, self.command)?;
        for (title, lines) in [("expected", &self.expected), ("printed", &self.printed)] {
            writeln!(f, "{title}{}", if lines.is_empty() { " nothing" } else { ":" })?;
            lines.iter().try_for_each(|line| writeln!(f, "> {line}"))?;
        }
        Ok(())
    }
}

fn passages(story: &str) -> Result<Vec<Passage>> {
    let mut passages: Vec<Passage> = Vec::new();
    let lines = (1..).zip(story.trim_start_matches('\u{feff}').lines().map(str::trim_end));
    for (line, text) in lines.filter(|(_, text)| !text.is_empty() && !text.trim_start().starts_with('#')) {
        let misplaced =
            |what| Error::invalid(format!("line {line} {what}")).with_help("a command starts at the left edge");
        match (text.strip_prefix('>'), passages.last_mut()) {
            (Some(output), Some(last)) => last.expected.push(output.strip_prefix(' ').unwrap_or(output).to_owned()),
            (Some(_), None) => return Err(misplaced("is output, and no command comes before it")),
            (None, last) if text.starts_with(char::is_whitespace) => {
                let last = last.filter(|last| last.expected.is_empty());
                let last = last.ok_or_else(|| misplaced("is indented, and goes on from no command"))?;
                // Without the line break, a comment in SQL would hide the rest.
                last.text.extend(last.text.contains("--").then_some('\n'));
                last.text += text;
            }
            (None, _) => passages.push(Passage { line, text: text.to_owned(), expected: Vec::new() }),
        }
    }
    Ok(passages)
}

fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.replace("...", "…"), text.trim_end());
    let Some((first, rest)) = pattern.split_once('…') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('…').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between.and_then(|text| middle.split('…').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

impl Story {
    /// Parses a story. `read` returns the text of a file that the story names.
    pub fn parse(story: &str, read: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let parse = |passage: Passage| match Command::parse(&passage.text, &read) {
            Ok(command) => Ok((passage, command)),
            Err(error) => Err(error.context(format!("line {}", passage.line))),
        };
        let story = Self(passages(story)?.into_iter().map(parse).collect::<Result<_>>()?);
        if story.0.is_empty() {
            return Err(Error::invalid("it has no command").with_help("see `logmill test --help`"));
        }
        Ok(story)
    }

    pub fn command_count(&self) -> usize {
        self.0.len()
    }

    /// Runs the story. With `cuts_power`, the node loses power after every command, which should change nothing.
    pub fn tell(&self, setup: Setup, cuts_power: bool) -> LocalBoxFuture<'_, Result<Vec<Difference>>> {
        Box::pin(async move {
            let (mut node, mut seen) = (Simulated::open(SimulatedDisk::default(), setup.clone()).await?, Seen::new());
            let mut differences = Vec::new();
            for (Passage { line, text, expected }, command) in &self.0 {
                let printed = Box::pin(perform(&node, command, &mut seen)).await;
                let printed = printed.unwrap_or_else(|error| vec![format!("error: {error}")]);
                let printed: Vec<_> = printed.iter().map(|line| line.replace('\n', " ")).collect();
                let is_alike = expected.iter().zip(&printed).all(|(wanted, got)| matches(wanted, got));
                if printed.len() != expected.len() || !is_alike {
                    let (command, expected) = (text.clone(), expected.clone());
                    differences.push(Difference { line: *line, command, expected, printed });
                }
                if cuts_power {
                    node = Simulated::open(node.cut_power(*line as u64).await, setup.clone()).await?;
                }
            }
            node.close().await.map(|()| differences)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ellipsis_stands_for_any_text_and_nothing_else_does() {
        for (pattern, text) in [("a…", "a"), ("…b…d", "abcbd"), ("a...c", "abc"), ("…", ""), ("a", "a ")] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("a…a", "a"), ("…c…b…", "abc"), ("a", "ab"), ("a.c", "abc"), ("", "a")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
