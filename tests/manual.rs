//! Runs the examples of a page in order. A block of JSON is the rows of the view that was created last.

use logmill_story::Story;
use logmill_types::statements::split;

use crate::support::{DEADLINE, Process, Setup, Simulated, repository, sorted, succeed};

#[tokio::test]
async fn the_sql_page_is_right() {
    check(include_str!("../docs/sql.md")).await;
}

/// Each row of its tables is an example, and its result as text.
#[tokio::test]
async fn the_page_of_functions_is_right_and_names_each_one() {
    let (page, node) = (include_str!("../docs/sql-functions.md"), Simulated::start(Setup::default()).await);
    let (examples, mut wrong) = (page.lines().filter_map(|line| line.strip_prefix("| `")), Vec::new());
    assert!(examples.clone().count() > 50);
    for (example, rest) in examples.map(|row| row.split_once("` | ").unwrap()) {
        let result = rest.strip_prefix('`').and_then(|rest| rest.split('`').next());
        let rows = node.sql(&format!("SELECT CAST(({}) AS STRING) AS it", example.replace("\\|", "|"))).await;
        if rows != Ok(vec![serde_json::json!({ "it": result }).to_string()]) {
            wrong.push(format!("{example} gives {rows:?}"));
        }
    }
    let words: Vec<_> = page.split(|it: char| !it.is_alphanumeric() && it != '_').map(str::to_lowercase).collect();
    let callable = logmill_expressions::library()
        .names()
        .filter(|name| name.starts_with(char::is_alphabetic) && !name.contains(' '));
    wrong.extend(
        callable.filter(|name| !words.iter().any(|word| word == name)).map(|name| format!("{name} is missing")),
    );
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn the_page_of_formats_is_right() {
    check(include_str!("../docs/formats.md")).await;
}

#[tokio::test]
async fn the_page_on_changing_a_job_is_right() {
    check(include_str!("../docs/changing.md")).await;
}

#[tokio::test]
async fn the_example_of_a_test_passes() {
    let example =
        include_str!("../docs/testing.md").split("```text\n").nth(1).and_then(|rest| rest.split("```").next());
    let story = Story::parse(example.unwrap(), |_| unreachable!()).unwrap();
    let differences = story.tell(Setup { deadline: DEADLINE, ..Setup::for_users() }, false).await.unwrap();
    assert!(differences.is_empty(), "{differences:?}");
}

#[test]
fn the_tutorial_works_as_it_is_written() {
    run_commands(include_str!("../docs/tutorial.md"));
}

#[test]
fn the_pages_on_managing_sql_and_on_erasure_work_as_they_are_written() {
    run_commands(include_str!("../docs/managing.md"));
    run_commands(include_str!("../docs/governance.md"));
}

#[test]
fn each_how_to_page_works_as_it_is_written() {
    let pages =
        Vec::from_iter(std::fs::read_dir(repository("docs/how-to")).unwrap().map(|entry| entry.unwrap().path()));
    assert!(pages.len() >= 7);
    for page in pages {
        println!("{}", page.display());
        run_commands(&std::fs::read_to_string(page).unwrap());
    }
}

/// Runs a page's commands against a new node. A block of text is what the commands before it print.
fn run_commands(page: &str) {
    let (node, mut printed, mut compared) = (Process::start(), String::new(), 0);
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_logmill")).parent().unwrap().display();
    let lines = |text: &str| text.lines().map(|line| line.trim().to_owned()).collect::<Vec<_>>();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => {
                let mut shell = std::process::Command::new("bash");
                shell.args(["-ec", &format!("exec 2>&1\n{script}")]).current_dir(node.folder.path());
                shell.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
                printed = succeed(shell.env("LOGMILL_SERVER", &node.address).env("KAFKA_BROKER", &node.kafka_address));
            }
            ("text", wanted) => {
                assert!(
                    lines(wanted).iter().all(|line| lines(&printed).contains(line)),
                    "{wanted}\nis not in\n{printed}"
                );
                compared += 1;
            }
            ("console" | "yaml", _) => {}
            (other, _) => panic!("a block of `{other}` would not be checked"),
        }
    }
    assert!(compared > 0);
}

async fn check(page: &str) {
    let (node, mut view, mut compared) = (Simulated::start(Setup::default()).await, "", 0);
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sql", script) => {
                for statement in split(script) {
                    node.sql(statement.text).await.unwrap_or_else(|error| panic!("{error}: {}", statement.text));
                    view = statement
                        .text
                        .strip_prefix("CREATE MATERIALIZED VIEW ")
                        .map_or(view, |rest| rest.split(' ').next().unwrap());
                }
            }
            ("json", rows) => {
                node.finish(view).await.unwrap();
                assert_eq!(
                    sorted(node.sql(&format!("SELECT * FROM {view}")).await.unwrap()),
                    sorted(rows.lines()),
                    "{view}"
                );
                compared += 1;
            }
            ("sh", _) => {}
            (other, _) => panic!("a block of `{other}` would not be checked"),
        }
    }
    assert!(compared > 0);
    node.close().await.unwrap();
}
