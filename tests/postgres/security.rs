//! A node with TLS holds PostgreSQL's clients to their logins, ACLs and quotas.

use std::pin::Pin;

use futures::StreamExt;
use logmill_client::UserChange;
use tokio_postgres::{Client, Config, CopyOutStream, Error, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{SUCCESS, attempt, run, state_of};
use crate::security::{PASSWORD, Secured, acls};
use crate::support::{DEADLINE, eventually};

const FORBIDDEN: &str = "42501";
const WRONG_LOGIN: &str = "28P01";
const LOOK_UP: &str = "SELECT n FROM t WHERE id = $1";

fn config(it: &Secured, user: &str, mode: &str) -> Config {
    format!("postgres://{user}@{}/logmill?sslmode={mode}", it.node.pg_address).parse().unwrap()
}

async fn connect_with(it: &Secured, config: &Config, certificate: Option<&str>) -> Result<Client, Error> {
    let (client, connection) = config.connect(MakeRustlsConnect::new(it.certs.config(certificate))).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn log_in(it: &Secured, user: &str, password: &str) -> Result<Client, Error> {
    connect_with(it, config(it, user, "require").password(password), None).await
}

async fn session_of_new_user(it: &Secured, user: &str, rights: &str) -> Client {
    it.add_user(user, rights).await;
    log_in(it, user, PASSWORD).await.unwrap()
}

/// Returns a node with the tables `t` and `hidden`, and a session of the administrator, who has a certificate.
async fn start() -> (Secured, Client) {
    let it = Secured::start("").await;
    let admin = connect_with(&it, &config(&it, "admin", "require"), Some("admin")).await.unwrap();
    run(&admin, "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 10)").await;
    run(&admin, "CREATE TABLE hidden (id INT PRIMARY KEY, salary INT); INSERT INTO hidden VALUES (1, 99)").await;
    run(&admin, "CREATE INDEX ON t (n); CREATE INDEX ON hidden (salary); WAIT t").await;
    (it, admin)
}

/// Subscribes to `t`, and reads up to the end of the snapshot.
async fn subscribe(client: &Client) -> Pin<Box<CopyOutStream>> {
    let mut rows = Box::pin(client.copy_out("COPY (SUBSCRIBE t) TO STDOUT").await.unwrap());
    while !rows.next().await.unwrap().unwrap().starts_with(b"ready") {}
    rows
}

async fn next_state(rows: &mut Pin<Box<CopyOutStream>>) -> String {
    state_of(tokio::time::timeout(DEADLINE, rows.next()).await.unwrap().unwrap())
}

#[tokio::test]
async fn a_login_needs_tls_and_the_right_password() {
    let (it, _) = start().await;
    let client = session_of_new_user(&it, "ann", "read topic t").await;
    assert_eq!(run(&client, "SELECT * FROM t").await, ["1|10"]);
    assert_eq!(state_of(log_in(&it, "ann", "wrong horse").await), WRONG_LOGIN);
    assert_eq!(state_of(log_in(&it, "nobody", PASSWORD).await), WRONG_LOGIN);
    assert_eq!(state_of(config(&it, "ann", "disable").password(PASSWORD).connect(NoTls).await), "28000");

    // A certificate vouches only for its own user.
    let mut as_ann = config(&it, "ann", "require");
    assert_eq!(state_of(connect_with(&it, as_ann.password("wrong horse"), Some("admin")).await), WRONG_LOGIN);
    let certified = connect_with(&it, as_ann.password(PASSWORD), Some("admin")).await.unwrap();
    assert_eq!(attempt(&certified, "SELECT * FROM hidden").await, FORBIDDEN);

    it.admin.alter_user(UserChange::new("ann").password("another horse")).await.unwrap();
    assert_eq!(attempt(&client, "SELECT * FROM t").await, WRONG_LOGIN);
    assert_eq!(state_of(log_in(&it, "ann", "another horse").await), SUCCESS);
}

#[tokio::test]
async fn reads_and_writes_need_their_rights() {
    let (it, admin) = start().await;
    let reader = session_of_new_user(&it, "reader", "read topic t").await;
    let writer = session_of_new_user(&it, "writer", "write topic t").await;
    let editor = session_of_new_user(&it, "editor", "read topic t, write topic t").await;
    let changes = ["UPDATE t SET n = n + 1 WHERE id = 1", "DELETE FROM t WHERE n = 20"];
    for read in ["SELECT * FROM t", "SELECT * FROM t WHERE id = 1", "SELECT count(*) FROM t WHERE n = 10"] {
        assert_eq!([attempt(&reader, read).await, attempt(&writer, read).await], [SUCCESS, FORBIDDEN], "{read}");
    }
    assert_eq!(attempt(&writer, "SUBSCRIBE t").await, FORBIDDEN);
    let insert = "INSERT INTO t VALUES (2, 20)";
    assert_eq!([attempt(&reader, insert).await, attempt(&writer, insert).await], [FORBIDDEN, SUCCESS]);
    assert_eq!(attempt(&reader, "COPY t FROM STDIN").await, FORBIDDEN);
    assert_eq!(attempt(&reader, "TRUNCATE t").await, FORBIDDEN);
    for change in changes {
        assert_eq!([attempt(&reader, change).await, attempt(&writer, change).await], [FORBIDDEN; 2], "{change}");
    }
    for statement in [
        "UPDATE t SET n = (SELECT max(salary) FROM hidden)",
        "INSERT INTO t SELECT * FROM hidden",
        "CREATE INDEX ON t (n, id)",
        "DROP INDEX t_n_idx",
        "DROP TABLE t",
    ] {
        assert_eq!(attempt(&editor, statement).await, FORBIDDEN, "{statement}");
    }
    assert_eq!(run(&admin, "SELECT * FROM t ORDER BY id").await, ["1|10", "2|20"]);
    run(&editor, &changes.join("; ")).await;
    assert_eq!(run(&admin, "SELECT * FROM t").await, ["1|11"]);
}

#[tokio::test]
async fn a_revoked_right_stops_prepared_statements_subscriptions_and_commits() {
    let (it, admin) = start().await;
    // The right to describe stays, so only the check of the rows themselves can refuse.
    let client = session_of_new_user(&it, "ann", "describe topic t, read topic t, write topic t").await;
    let (subscriber, writer) =
        (log_in(&it, "ann", PASSWORD).await.unwrap(), log_in(&it, "ann", PASSWORD).await.unwrap());
    let look_up = client.prepare(LOOK_UP).await.unwrap();
    assert_eq!(client.query_one(&look_up, &[&1_i32]).await.unwrap().get::<_, i32>(0), 10);
    let mut rows = subscribe(&subscriber).await;
    run(&writer, "BEGIN; INSERT INTO t VALUES (2, 20)").await;

    for acl in acls("ann", "read topic t, write topic t") {
        it.admin.delete_acl(acl).await.unwrap();
    }
    run(&admin, "INSERT INTO t VALUES (3, 30)").await;
    for id in [1_i32, 404] {
        assert_eq!(state_of(client.query(&look_up, &[&id]).await), FORBIDDEN, "row {id}");
    }
    assert_eq!(next_state(&mut rows).await, FORBIDDEN);
    assert_eq!(attempt(&writer, "COMMIT").await, FORBIDDEN);
    assert_eq!(run(&admin, "SELECT id FROM t ORDER BY id").await, ["1", "3"]);

    it.admin.create_acl(acls("ann", "read topic t").remove(0)).await.unwrap();
    assert_eq!(client.query_one(&look_up, &[&3_i32]).await.unwrap().get::<_, i32>(0), 30);
}

#[tokio::test]
async fn the_catalog_hides_what_the_user_may_not_describe() {
    let (it, admin) = start().await;
    let client = session_of_new_user(&it, "ann", "describe topic t").await;
    for (query, seen, hidden) in [
        ("SELECT relname FROM pg_class", "t", "hidden"),
        ("SELECT relname FROM pg_class", "t_n_idx", "hidden_salary_idx"),
        ("SELECT attname FROM pg_attribute", "n", "salary"),
        ("SELECT conname FROM pg_constraint", "t_pkey", "hidden_pkey"),
        ("SELECT tablename FROM pg_tables", "t", "hidden"),
        ("SELECT table_name FROM information_schema.tables", "t", "hidden"),
        ("SELECT column_name FROM information_schema.columns", "n", "salary"),
    ] {
        let has = |names: Vec<String>| [seen, hidden].map(|wanted| names.iter().any(|name| name == wanted));
        assert_eq!(has(run(&admin, query).await), [true, true], "{query}");
        assert_eq!(has(run(&client, query).await), [true, false], "{query}");
    }
    assert_eq!(run(&client, "SELECT to_regclass('t'), to_regclass('hidden')").await, ["t|NULL"]);
    // An error does not tell a hidden table from a missing one either.
    for table in ["hidden", "missing"] {
        assert_eq!(attempt(&client, &format!("SELECT * FROM {table}")).await, FORBIDDEN, "{table}");
    }
}

#[tokio::test]
async fn a_running_statement_counts_against_its_users_quota() {
    let (it, _) = start().await;
    let busy = session_of_new_user(&it, "ann", "read topic t").await;
    let (second, other_user) =
        (log_in(&it, "ann", PASSWORD).await.unwrap(), session_of_new_user(&it, "bob", "read topic t").await);
    it.admin.alter_user(UserChange::new("ann").statements(1)).await.unwrap();
    let look_up = second.prepare(LOOK_UP).await.unwrap();
    // An open transaction runs no statement.
    run(&busy, "BEGIN; SELECT * FROM t").await;
    assert_eq!(state_of(second.query(&look_up, &[&1_i32]).await), SUCCESS);
    run(&busy, "COMMIT").await;

    let mut rows = subscribe(&busy).await;
    assert_eq!(attempt(&second, "SELECT * FROM t").await, "54000");
    assert_eq!(state_of(second.query(&look_up, &[&1_i32]).await), "54000");
    assert_eq!(run(&other_user, "SELECT * FROM t").await, ["1|10"]);

    busy.cancel_token().cancel_query(MakeRustlsConnect::new(it.certs.config(None))).await.unwrap();
    assert_eq!(next_state(&mut rows).await, "57014");
    eventually("the quota is free again", async || second.query_one(&look_up, &[&1_i32]).await.ok()).await;
}
