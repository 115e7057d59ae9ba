//! Reports the measurements as tables, charts and the ratios that have targets.

mod chart;
mod durability;
mod efficiency;
mod figures;
mod peers;
mod targets;

use std::fmt::Write;
use std::path::Path;

pub use self::figures::{Figures, Measure, Row, Table, median};
use crate::Outcome;

const HEADING: &str = "# Benchmark results

`tools/scripts/bench` writes this page. [Benchmarks](../benchmarks.md) has the method and the causes. A figure is the
median of its runs, with their range in brackets. The charts' scales are logarithmic.
";

/// Formats a number to three significant digits, or as a whole number if it has more.
fn number(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 2.0) as usize } else { 0 };
    format!("{value:.decimals$}")
}

fn range(runs: &[f64]) -> [f64; 2] {
    [f64::min, f64::max].map(|pick| runs.iter().copied().reduce(pick).unwrap_or_default())
}

fn spread(runs: &[f64]) -> String {
    let (middle, [least, most]) = (number(median(runs.iter().copied())), range(runs).map(number));
    if runs.len() > 1 { format!("{middle} ({least} to {most})") } else { middle }
}

fn section(page: &str, title: &str) -> Option<String> {
    let rest = page.split("\n## ").find_map(|section| section.strip_prefix(title)?.strip_prefix('\n'))?;
    Some(format!("\n## {title}\n{rest}"))
}

/// Writes the report to `folder`. Existing results are kept for the parts that were not run.
pub fn write(figures: &Figures, folder: &Path) -> Outcome {
    let (mut page, path) = (HEADING.to_owned(), folder.join("results.md"));
    let earlier = std::fs::read_to_string(&path).unwrap_or_default();
    for (table, name, title) in Table::ALL {
        let (rows, measures) = (figures.rows(table), figures.measures(table));
        if rows.is_empty() {
            page.extend(section(&earlier, title));
            continue;
        }
        chart::draw(figures, table, &folder.join(name).with_extension("svg"))?;
        let columns: String = measures.iter().map(|measure| format!(" {} |", measure.title())).collect();
        let rule = " --- |".repeat(measures.len() + 2);
        writeln!(page, "\n## {title}\n\n![{title}]({name}.svg)\n\n| case | |{columns}\n|{rule}")?;
        for (case, system) in rows {
            let cell =
                |measure: &Measure| figures.runs((table, case, system), *measure).map(spread).unwrap_or_default();
            writeln!(page, "| {case} | {system} | {} |", measures.iter().map(cell).collect::<Vec<_>>().join(" | "))?;
        }
    }
    std::fs::write(&path, page)?;
    println!("\n{}\nEvery answer was right. The tables and charts are in {}", targets::table(figures), path.display());
    Ok(())
}

#[cfg(test)]
#[test]
fn a_figure_is_the_median_with_its_range() {
    assert_eq!(spread(&[1234.6, 0.4567, 12.34]), "12.3 (0.46 to 1235)");
    assert_eq!(spread(&[0.0]), "0");
}

#[cfg(test)]
#[test]
fn a_run_that_measures_nothing_leaves_the_published_page_as_it_is() {
    let (folder, published) = (tempfile::tempdir().unwrap(), include_str!("../../../../docs/benchmarks/results.md"));
    std::fs::write(folder.path().join("results.md"), published).unwrap();
    write(&Figures::open(folder.path()).unwrap(), folder.path()).unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("results.md")).unwrap(), published);
}
