use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;

use super::{EVENTS, await_trouble, produce};
use crate::support::{Process, free_address, json, until};

async fn serve(address: &str, hook: axum::routing::MethodRouter) {
    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    let routes = axum::Router::new().route("/hook", hook);
    let incoming = tonic::transport::server::TcpIncoming::from(listener);
    tokio::spawn(
        tonic::transport::Server::builder().accept_http1(true).add_routes(routes.into()).serve_with_incoming(incoming),
    );
}

struct Received {
    at: Instant,
    idempotency_key: String,
    id: u64,
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_arrive_in_order_for_each_key_through_outages_and_a_refused_one_is_rejected_alone() {
    let (address, mut node) = (free_address(), Process::stopped());
    node.flags = vec!["--allow-host".to_owned(), address.clone()];
    node.resume();
    let sink = |url: &str| {
        format!("CREATE SINK hook FROM events WITH (connector = 'http', url = '{url}', authorization = SECRET token)")
    };
    node.run(&["sql", &format!("{EVENTS}; CREATE SECRET token AS 'Bearer hunter2'")]);
    node.refuses(&["sql", &sink(&format!("http://{}/", node.address))], "", "--allow-host");
    node.refuses(&["sql", &sink("ftp://example")], "", "no http:// or https://");
    node.run(&["sql", &sink(&format!("http://{address}/hook"))]);
    produce(&node, 0..300);
    assert!(await_trouble(&node, "hook").contains("refused"));
    // The backlog stays in the topic, and holds up no other reader of it.
    node.run(&["sql", "CREATE MATERIALIZED VIEW seen AS SELECT count(*) AS n FROM events"]);
    node.say("job wait seen");
    assert_eq!(node.values("seen").pop().unwrap()["n"], 300);
    assert_eq!(node.job("hook")["lag"], 300);

    let received = Arc::new(Mutex::new(Vec::<Received>::new()));
    let seen = received.clone();
    let answer = move |headers: HeaderMap, body: String| async move {
        assert_eq!(headers["authorization"], "Bearer hunter2");
        let (id, mut seen) = (json(&body)["id"].as_u64().unwrap(), seen.lock().unwrap());
        let is_first = seen.iter().all(|earlier| earlier.id != id);
        seen.push(Received {
            at: Instant::now(),
            idempotency_key: headers["idempotency-key"].to_str().unwrap().to_owned(),
            id,
        });
        match id {
            10 if is_first => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
            20 if is_first => StatusCode::BAD_GATEWAY.into_response(),
            30 if is_first => (StatusCode::FOUND, [("location", "/elsewhere")]).into_response(),
            40 => (StatusCode::UNPROCESSABLE_ENTITY, "not with hunter2").into_response(),
            _ => StatusCode::NO_CONTENT.into_response(),
        }
    };
    serve(&address, axum::routing::post(answer)).await;
    node.say("job wait hook");
    let tries: Vec<_> = received.lock().unwrap().iter().filter(|it| it.id == 10).map(|it| it.at).collect();
    assert!(tries.len() == 2 && tries[1] - tries[0] >= Duration::from_secs(1));
    produce(&node, 300..900);
    until("it is under way", || received.lock().unwrap().len() > 350);
    node.kill_and_resume();
    node.say("job finish hook");

    let (mut keys, mut latest) = (BTreeMap::new(), [None; 7]);
    for Received { id, idempotency_key, .. } in received.lock().unwrap().iter() {
        if let Some(earlier) = keys.insert(*id, idempotency_key.clone()) {
            assert_eq!(earlier, *idempotency_key);
        } else {
            assert_eq!(latest[*id as usize % 7].replace(*id), id.checked_sub(7));
        }
    }
    assert_eq!(std::collections::BTreeSet::from_iter(keys.values()).len(), 900);
    let rejected = node.say("consume hook.rejected --meta");
    assert!(
        rejected.lines().count() == 1 && rejected.contains("422 Unprocessable Entity: not with [secret]"),
        "{rejected}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_status_that_is_about_the_endpoint_rejects_no_row() {
    let (address, node) = (free_address(), Process::start());
    let statuses = [402, 410, 415, 421, 423, 426, 431];
    let tries = Arc::new(Mutex::new(Vec::new()));
    let seen = tries.clone();
    let answer = move |body: String| async move {
        let (id, mut seen) = (json(&body)["id"].as_u64().unwrap(), seen.lock().unwrap());
        seen.push(id);
        let is_first = seen.iter().filter(|it| **it == id).count() == 1;
        StatusCode::from_u16(if is_first { statuses[id as usize] } else { 200 }).unwrap()
    };
    serve(&address, axum::routing::post(answer)).await;
    let sink = format!("CREATE SINK hook FROM events WITH (connector = 'http', url = 'http://{address}/hook')");
    node.run(&["sql", &format!("{EVENTS}; {sink}")]);
    produce(&node, 0..7);
    node.say("job wait hook");
    assert_eq!((tries.lock().unwrap().len(), node.values("hook.rejected").len()), (14, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conflict_with_an_earlier_try_makes_the_key_wait_and_any_other_rejects_the_row() {
    let (address, node) = (free_address(), Process::start());
    let tries = Arc::new(Mutex::new(Vec::new()));
    let seen = tries.clone();
    let answer = move |body: String| async move {
        let id = json(&body)["id"].as_u64().unwrap();
        seen.lock().unwrap().push(id);
        let count = seen.lock().unwrap().iter().filter(|it| **it == id).count();
        match (id, count) {
            (0, 1) => std::future::pending().await,
            (0, 2 | 3) | (14, _) => StatusCode::CONFLICT,
            _ => StatusCode::OK,
        }
    };
    serve(&address, axum::routing::post(answer)).await;
    let options = format!("connector = 'http', url = 'http://{address}/hook', timeout = '2s'");
    node.run(&["sql", &format!("{EVENTS}; CREATE SINK hook FROM events WITH ({options})")]);
    node.say("job wait hook");
    [0, 7, 14].into_iter().for_each(|id| produce(&node, id..id + 1));
    node.say("job wait hook");
    assert_eq!(*tries.lock().unwrap(), [0, 0, 0, 0, 7, 14]);
    assert_eq!(node.values("hook.rejected")[0]["id"], 14);
}
