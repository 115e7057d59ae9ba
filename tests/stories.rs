//! Runs each file in `stories/` twice: straight through, and with a power cut after every command.
//! `LOGMILL_STORY=joins` runs only the files that have that in their name. `docs/testing.md` gives their format.

use logmill_story::Story;

use crate::support::Setup;

async fn tell_all(cuts_power: bool) {
    let stories = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stories")).unwrap();
    let (paths, mut differences) = (stories.map(|entry| entry.unwrap().path()).collect::<Vec<_>>(), Vec::new());
    assert!(!paths.is_empty());
    let chosen = std::env::var("LOGMILL_STORY").unwrap_or_default();
    for path in paths.into_iter().filter(|path| path.to_string_lossy().contains(&chosen)) {
        let (name, text) = (path.file_name().unwrap().display(), std::fs::read_to_string(&path).unwrap());
        let story = Story::parse(&text, |_| unreachable!()).unwrap_or_else(|error| panic!("{name}: {error}"));
        let found = story.tell(Setup::default(), cuts_power).await.unwrap_or_else(|error| panic!("{name}: {error}"));
        differences.extend(found.iter().map(|difference| format!("{name}:{difference}")));
    }
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

#[tokio::test]
async fn every_story_holds() {
    tell_all(false).await;
}

#[tokio::test]
async fn every_story_holds_through_power_cuts() {
    tell_all(true).await;
}
