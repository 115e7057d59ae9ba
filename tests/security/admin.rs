//! gRPC, and SQL through it.

use logmill_client::{Acl, Client, FunctionJob, NewSchema, NewTopic, Position, Result, TopicChange, UserChange};

use super::{PASSWORD, SCHEMA, Secured, Verdict};
use crate::support::scripted_module;

impl Secured {
    async fn call<T>(&self, name: &str, rights: &str, call: impl AsyncFn(Client) -> Result<T>) {
        self.trial(name, rights, async |user| call(self.client(user)).await.into()).await;
    }

    async fn call_in_vain<T>(&self, name: &str, rights: &str, cause: &str, call: impl AsyncFn(Client) -> Result<T>) {
        self.trial(name, rights, async |user| Verdict::from(call(self.client(user)).await).despite(cause)).await;
    }

    async fn list<T: std::fmt::Debug>(&self, name: &str, rights: &str, call: impl AsyncFn(Client) -> Result<T>) {
        let wanted = format!("\"{}\"", rights.rsplit(' ').next().unwrap());
        let has_it = |list: T| format!("{list:?}").replace('\\', "").contains(&wanted);
        self.trial(name, rights, async |user| Verdict::of_list(call(self.client(user)).await.map(has_it))).await;
    }
}

#[tokio::test]
async fn each_call_needs_its_rights_and_no_others() {
    let (it, _open) = Secured::furnished().await;
    let folder = |name: &str| it.node.folder.path().join(name).display().to_string();
    let (module, administer) = (std::fs::read(scripted_module()).unwrap(), "alter cluster");
    let function = || FunctionJob::wasm("f.wasm", module.clone()).from_topic("n").to_topic("other");

    it.call("GetCluster", "", async |c| c.cluster().await).await;
    it.call("SetMaintenance", administer, async |c| c.set_maintenance(1, false).await).await;
    it.call_in_vain("RemoveNode", administer, "node 9", async |c| c.remove_node(9, |_| {}).await).await;
    it.call_in_vain("Recover", administer, "quorum", async |c| c.recover_accepting_data_loss().await).await;
    it.call("Export", administer, async |c| c.export(&folder("all"), |_| {}).await).await;
    it.call_in_vain("Import", administer, "empty", async |c| c.import(&folder("all"), |_| {}).await).await;

    it.call("CreateTopic", "create topic n", async |c| c.create_topic(NewTopic::new("n")).await).await;
    it.list("ListTopics", "describe topic n", async |c| c.topics().await).await;
    it.call("GetTopic", "describe topic n", async |c| c.topic("n").await).await;
    it.call("AlterTopic", "alter topic n", async |c| c.alter_topic(TopicChange::new("n").partitions(2)).await).await;
    let retention = || TopicChange::new("n").config("retention.ms", "100000");
    it.call("AlterTopic", "alter-configs topic n", async |c| c.alter_topic(retention()).await).await;
    let erase = || TopicChange::new("_logmill.audit").config("retention.ms", "1");
    it.call("AlterTopic", administer, async |c| c.alter_topic(erase()).await).await;
    it.call("TrimTopic", "delete topic n", async |c| c.trim_topic("n", None, Position::Latest).await).await;

    it.list("ListGroups", "describe group g", async |c| c.groups().await).await;
    it.call("GetGroup", "describe group g", async |c| c.group("g").await).await;
    it.list("GetGroup", "describe group g, describe topic t", async |c| c.group("g").await).await;
    it.call("ResetGroup", "read group g, read topic t", async |c| {
        c.reset_group("g", &["t"], None, Position::Latest).await
    })
    .await;
    it.call("DeleteGroup", "delete group g", async |c| c.delete_group("g").await).await;
    it.list("ListTransactions", "describe transactional-id x", async |c| c.transactions().await).await;

    it.list("ListJobs", "describe job v", async |c| c.jobs().await).await;
    it.call("GetJob", "describe job v", async |c| c.job("V").await).await;
    it.call("GetJobHistory", "describe job v", async |c| c.job_history("v").await).await;
    it.call("PauseJob", "alter job v", async |c| c.pause_job("v").await).await;
    it.call("ResumeJob", "alter job v", async |c| c.resume_job("v").await).await;
    it.call("WaitJob", "describe job v", async |c| c.wait_for_job("v", |_| {}).await).await;
    it.call("RescaleJob", "alter job v", async |c| c.rescale_job("v", 2, |_| {}).await).await;
    it.call(
        "VerifyJob",
        "read job v, read topic t, read topic v, read topic v.late, read topic v.rejected",
        async |c| c.verify_job("v", None, None).await,
    )
    .await;
    it.call("SaveJob", administer, async |c| c.save_job("v", &folder("v"), |_| {}).await).await;
    it.call("RestoreJob", administer, async |c| c.restore_job("copy", &folder("v"), None, |_| {}).await).await;
    it.call_in_vain("CancelOperation", "alter job v", "operation", async |c| c.cancel_job_operation("v").await).await;
    it.call("DeleteJob", "delete job copy", async |c| c.delete_job("copy").await).await;
    it.admin.sql("CREATE MATERIALIZED VIEW w AS SELECT sum(c) AS c FROM v").await.unwrap();
    it.call("WaitJob", "alter job w, alter job v", async |c| {
        c.finish_job_with("w", logmill_client::Upstream::Finish, |_| {}).await
    })
    .await;
    let runs = "read topic n, write topic other, write topic f.aside";
    it.call("DeployJob", &format!("create job f, create topic f.aside, {runs}"), async |c| {
        c.create_job("f", function()).await
    })
    .await;
    it.call("DeployJob", &format!("alter job f, {runs}"), async |c| c.replace_job("f", function()).await).await;
    it.call("GetJobState", "read job f", async |c| c.job_state("f", Some(b"k")).await).await;
    it.admin.delete_job("f").await.unwrap();
    it.call("DeleteTopic", "delete topic n", async |c| c.delete_topic("n").await).await;

    let schema = |subject| NewSchema::new(subject, "AVRO", SCHEMA);
    let referring = || NewSchema::new("outer", "AVRO", r#"["null","R"]"#).reference("R", "s", None);
    it.list("ListSubjects", "describe schema s", async |c| c.subjects().await).await;
    it.call("GetSchema", "read schema s", async |c| c.schema("s", None).await).await;
    it.call("GetSchema", "read schema s", async |c| c.schema_by_id(1).await).await;
    it.call("CheckSchema", "read schema s", async |c| c.check_schema(schema("s")).await).await;
    it.call("RegisterSchema", "write schema new", async |c| c.register_schema(schema("new")).await).await;
    it.call("RegisterSchema", "write schema outer, read schema s", async |c| c.register_schema(referring()).await)
        .await;
    it.call("SetCompatibility", "alter schema s", async |c| c.set_compatibility(Some("s"), "FULL").await).await;
    it.call("SetCompatibility", administer, async |c| c.set_compatibility(None, "FULL").await).await;
    it.call("DeleteSchema", "delete schema new", async |c| c.delete_schema("new", None, false).await).await;

    let acl = || Acl::allow("new", "read", "topic", "t");
    it.call("SetUser", administer, async |c| c.create_user(UserChange::new("new").password(PASSWORD)).await).await;
    it.call("ListUsers", "describe cluster", async |c| c.users().await).await;
    it.call("CreateAcl", administer, async |c| c.create_acl(acl()).await).await;
    it.call("ListAcls", "describe cluster", async |c| c.acls().await).await;
    it.call("DeleteAcl", administer, async |c| c.delete_acl(acl()).await).await;
    it.call("DeleteUser", administer, async |c| c.delete_user("new").await).await;
    it.call("Sql", "", async |c| c.sql("SELECT 1").await?.rows().await).await;

    let calls = include_str!("../../proto/admin.proto").lines().filter_map(|line| line.trim().strip_prefix("rpc "));
    it.assert_tried(calls.map(|call| call.split('(').next().unwrap().to_owned()));
}

#[tokio::test]
async fn sql_is_no_way_around_an_acl() {
    let (it, _open) = Secured::furnished().await;
    for (statement, rights) in
        [("SHOW TABLES", "describe topic t"), ("SHOW JOBS", "describe job v"), ("SHOW VIEWS", "describe topic v")]
    {
        let names = async |c: Client| {
            Ok(c.sql(statement)
                .await?
                .rows()
                .await?
                .iter()
                .map(|row| crate::support::json(row)["name"].to_string())
                .collect::<Vec<_>>())
        };
        it.list(statement, rights, names).await;
    }
    let sink = format!(
        "CREATE SINK out FROM t WITH (connector = 'filesystem', format = 'json', url = '{}/out')",
        it.node.folder.path().display()
    );
    let function = "CREATE FUNCTION shout(s STRING) RETURNS STRING LANGUAGE WASM AS misbehave USING FILE 'f.wasm'";
    let module = std::fs::read(scripted_module()).unwrap();
    it.call(function, "create job shout", async |c| c.sql_with_file(function, module.clone()).await?.rows().await)
        .await;
    for (statement, rights) in [
        ("SELECT * FROM T", "read topic t"),
        ("SELECT count(*) FROM t", "read topic t"),
        ("WITH w AS (SELECT n FROM v) SELECT n FROM t WHERE n IN (SELECT n FROM w)", "read topic t, read topic v"),
        ("DESCRIBE t", "describe topic t"),
        ("EXPLAIN SELECT * FROM t", "describe topic t"),
        ("EXPLAIN v", "describe job v"),
        ("INSERT INTO t VALUES (2)", "write topic t"),
        ("INSERT INTO other SELECT n FROM t", "write topic other, read topic t"),
        ("CREATE TABLE new (n INT)", "create topic new"),
        ("CREATE TABLE alias (n INT) WITH (topic = 't')", "create topic alias, describe topic t"),
        ("SELECT * FROM alias", "read topic t"),
        ("CREATE TABLE typed WITH (format = 'avro-confluent', subject = 's')", "create topic typed, read schema s"),
        ("ALTER TABLE new ADD COLUMN m INT", "alter topic new"),
        (
            "CREATE JOB copying AS INSERT INTO other SELECT n FROM t",
            "create job copying, read topic t, write topic other",
        ),
        ("DROP JOB copying", "delete job copying"),
        (
            "CREATE MATERIALIZED VIEW a AS SELECT n, count(*) AS c FROM new GROUP BY n",
            "create job a, create topic a, read topic new",
        ),
        ("DROP TABLE new CASCADE", "delete topic new, delete job a"),
        (
            "CREATE MATERIALIZED VIEW next AS SELECT n, count(n) AS c FROM t GROUP BY n",
            "create job next, create topic next, read topic t",
        ),
        (
            "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT n, count(*) AS c FROM t WHERE n > 0 GROUP BY n",
            "alter job v, describe topic v, read topic t",
        ),
        ("DROP MATERIALIZED VIEW next", "delete job next"),
        ("DROP FUNCTION shout", "delete job shout"),
        ("CREATE SECRET token AS 'hunter2'", "alter cluster"),
        ("SHOW SECRETS", "describe cluster"),
        ("DROP SECRET token", "alter cluster"),
        (&sink, "alter cluster, create job out, read topic t"),
        ("DROP SINK out", "delete job out"),
    ] {
        it.call(statement, rights, async |c| c.sql(statement).await?.rows().await).await;
    }

    it.node.run(&[
        "sql",
        "DROP MATERIALIZED VIEW v; CREATE MATERIALIZED VIEW v AS SELECT n, count(*) AS c FROM t GROUP BY n",
    ]);
    it.admin.sql("CREATE MATERIALIZED VIEW next AS SELECT n, count(n) AS c FROM t GROUP BY n").await.unwrap();
    let (swap, rights) =
        ("ALTER MATERIALIZED VIEW v SWAP WITH next", "alter job v, describe topic v, delete job next, read topic next");
    it.call(swap, rights, async |c| c.sql(swap).await?.rows().await).await;
}
