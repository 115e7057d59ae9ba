//! Runs the examples of a page in order. A block of JSON is the rows of the view that was created last.

use logmill_proto::statements::split;

use crate::support::{Setup, Simulated, sorted};

#[tokio::test]
async fn the_sql_page_is_right() {
    check(include_str!("../docs/sql.md")).await;
}

#[tokio::test]
async fn the_page_of_formats_is_right() {
    check(include_str!("../docs/formats.md")).await;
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
            (other, _) => panic!("a block of `{other}` would not be checked"),
        }
    }
    assert!(compared > 0);
    node.close().await.unwrap();
}
