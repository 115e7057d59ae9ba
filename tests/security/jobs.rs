//! A job has the rights of the user who defined it.

use serde_json::json;

use super::Secured;
use crate::support::{Process, eventually};

#[tokio::test]
async fn a_job_stops_when_its_owner_loses_a_right_and_misses_nothing_once_it_is_back() {
    let mut it = Secured::start("").await;
    it.node.run(&["sql", "CREATE TABLE t (n INT); CREATE TABLE copies (n INT); INSERT INTO t VALUES (0)"]);
    let owner = it.add_user("app", "read topic t, write topic copies, all job mine.*").await.with_author("admin");
    owner.sql("CREATE JOB \"mine.copy\" AS INSERT INTO copies SELECT n FROM t").await.unwrap();
    assert_eq!(owner.job_history("mine.copy").await.unwrap()[0].author.as_deref(), Some("app"));

    for (n, right) in (1..).zip(["read topic t", "write topic copies"]) {
        owner.wait_for_job("mine.copy", |_| {}).await.unwrap();
        it.revoke("app", right).await;
        for restarts in [false, true] {
            let error = eventually("the job fails", async || owner.job("mine.copy").await.unwrap().error).await;
            assert!(error.contains(&format!("user `app` may not {}", right.split(' ').next().unwrap())), "{error}");
            if !restarts {
                it.node.run(&["sql", &format!("INSERT INTO t VALUES ({n})")]);
                it.node.kill_and_resume();
                // Not even an administrator lends it a right that way.
                it.admin.resume_job("mine.copy").await.unwrap();
            }
        }
        assert_eq!(it.node.values("copies").len(), n);
        it.grant("app", right).await;
        owner.resume_job("mine.copy").await.unwrap();
    }
    owner.wait_for_job("mine.copy", |_| {}).await.unwrap();
    assert_eq!(it.node.values("copies"), [0, 1, 2].map(|n| json!({ "n": n })));

    // An import brings its owner along with their rights. An administrator takes it over by replacing it.
    let (other, folder) = (Process::start(), it.node.folder.path().join("all").display().to_string());
    it.node.run(&["export", &folder]);
    other.run(&["import", &folder]);
    let of_app = |node: &Process| node.say("acl list --output json").lines().filter(|acl| acl.contains("app")).count();
    assert_eq!((of_app(&other), other.say("user list").contains("app")), (of_app(&it.node), true));
    it.admin.sql("CREATE OR REPLACE JOB \"mine.copy\" AS INSERT INTO copies SELECT n FROM t").await.unwrap();
    it.admin.delete_user("app").await.unwrap();
    for node in [&it.node, &other] {
        node.run(&["sql", "INSERT INTO t VALUES (3)"]);
        node.say("job wait mine.copy");
        assert_eq!(node.values("copies").len(), 4);
    }
}
