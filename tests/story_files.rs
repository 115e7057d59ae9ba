//! `logmill test`, on files as users write them.

use std::fs;

use crate::support::{Process, json};

const STORY: &str = "source schema.sql
produce clicks {\"page\":\"é => x\",\"n\":0.10} ;; {\"page\":\"/\",\"n\":123456789012345678.91}
view pages AS SELECT page, -- of the site
  sum(n) AS n FROM clicks GROUP BY page
> / 123456789012345678.91
> é => x 0.10
";

/// The node is never started.
fn folder_with(story: impl AsRef<[u8]>) -> Process {
    let place = Process::stopped();
    fs::create_dir(place.folder.path().join("sql")).unwrap();
    fs::write(place.folder.path().join("sql/schema.sql"), "CREATE TABLE clicks (page STRING, n DECIMAL(20,2));")
        .unwrap();
    fs::write(place.folder.path().join("sql/story.txt"), story).unwrap();
    place
}

#[test]
fn a_story_passes_however_it_was_saved() {
    let utf_16: Vec<u8> = format!("\u{feff}{STORY}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [STORY.trim_end().to_owned(), format!("\u{feff}{STORY}"), STORY.replace('\n', " \r\n\t\r\n")];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf_16]) {
        let ran = folder_with(saved).attempt(&["test", "sql/story.txt", "--power-cuts"], "");
        assert_eq!(
            (ran.code, ran.stdout.as_str(), ran.stderr.as_str()),
            (Some(0), "", "sql/story.txt: 3 commands passed\n")
        );
    }
}

#[test]
fn a_difference_is_printed_with_its_line() {
    let place = folder_with(STORY.replace("x 0.10", "x 0.11") + "produce clicks/9 {}");
    let ran = place.attempt(&["test", "sql/story.txt", "--output", "json"], "");
    let found: Vec<_> = ran.stdout.lines().map(json).collect();
    assert_eq!((ran.code, found.len(), &found[0]["line"]), (Some(3), 2, &3.into()));
    assert_eq!(found[0]["printed"][1], "é => x 0.10");
    assert_eq!(found[1]["printed"][0], "error: topic `clicks` has 1 partition, so none is number 9");
    assert!(place.attempt(&["test", "sql/story.txt"], "").stdout.starts_with("sql/story.txt:3: view pages"));
}

#[test]
fn a_file_that_is_no_story_is_refused_before_anything_runs() {
    let cases = [
        ("# nothing", "it has no command"),
        ("> 1", "line 1 is output"),
        ("sql SELECT 1\n> 1\n  more", "line 3 is indented"),
        ("\nSELECT 1", "line 2: `SELECT` is not a command"),
        ("produce clicks", "lacks a record"),
        ("rescale v many", "`many` is not a whole number"),
        ("wait a b", "`b` is more than `wait` takes"),
        ("source absent.sql", "cannot read sql/absent.sql"),
    ];
    for (story, wanted) in cases {
        folder_with(story).refuses(&["test", "sql/story.txt"], "", wanted);
    }
}
