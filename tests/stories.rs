//! Makes two tests of each file in `stories/`: one runs it straight through, and one cuts the power after every command.
//! `tools/scripts/test --story joins` runs those of one file. `docs/testing.md` gives the files' format.

use std::path::Path;

use libtest_mimic::{Arguments, Failed, Trial};
use logmill_story::{Setup, Story};

fn tell(path: &Path, cuts_power: bool) -> Result<(), Failed> {
    let story = Story::parse(&std::fs::read_to_string(path)?, |_| unreachable!())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let differences = runtime.block_on(story.tell(Setup::default(), cuts_power))?;
    let lines: Vec<_> = differences.iter().map(|difference| format!("{}:{difference}", path.display())).collect();
    if lines.is_empty() { Ok(()) } else { Err(lines.join("\n").into()) }
}

fn main() {
    let mut tests = Vec::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stories")).unwrap() {
        let path = entry.unwrap().path().canonicalize().unwrap();
        for (mode, cuts_power) in [("straight", false), ("through_power_cuts", true)] {
            let (name, path) = (format!("stories::{}::{mode}", path.file_stem().unwrap().display()), path.clone());
            tests.push(Trial::test(name, move || tell(&path, cuts_power)));
        }
    }
    assert!(!tests.is_empty(), "tests/stories has no files");
    libtest_mimic::run(&Arguments::from_args(), tests).exit()
}
