//! The node's TCP port: gRPC, the routes under `/v1`, the console, the probes, the metrics and the schema registry.

mod api;
mod console;
mod guard;
mod metrics;
mod produce;
mod records;
mod sql;
mod subscribe;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryFutureExt};
use logmill_cluster::DiskSpace;
use logmill_types::limits::{MAX_MODULE_BYTES, MAX_STATEMENT_BYTES};
use logmill_types::{Error, ErrorKind, Result, ShardId};
use logmill_wire::grpc::admin_server::{AdminServer, SERVICE_NAME};
use logmill_wire::grpc::to_status;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tower::ServiceExt;

use self::guard::HttpConnection;
pub use self::guard::RequestGuard;
use crate::certificates::Certificates;
use crate::grpc::Gateway;
use crate::registry;
use crate::tcp::Listener;

/// The most concurrent calls on one connection. Further calls wait.
const MAX_CALLS: u32 = 1024;

struct Site {
    gateway: Gateway,
    admin: AdminServer<Gateway>,
    guard: RequestGuard,
    certificates: Option<Arc<Certificates>>,
}

pub fn serve(gateway: Gateway, guard: RequestGuard, listener: Listener) {
    let (lifecycle, (accepted, connections)) = (gateway.service.cluster.lifecycle().clone(), mpsc::channel(16));
    let admin = AdminServer::new(gateway.clone()).max_decoding_message_size(MAX_MODULE_BYTES + 2 * MAX_STATEMENT_BYTES);
    let site = Arc::new(Site { gateway, admin, guard, certificates: listener.certificates.clone() });
    let routes = Router::new().fallback(move |request| async move { site.answer(request).await });
    let mut server = Server::builder().accept_http1(true).max_concurrent_streams(MAX_CALLS);
    let serving =
        server.add_routes(routes.into()).serve_with_incoming(ReceiverStream::new(connections).map(Ok::<_, Infallible>));
    lifecycle.spawn_vital("serving gRPC", serving.map_err(|cause| Error::internal(cause.to_string())));
    let accepting = listener.open(lifecycle.clone(), async move |connection| _ = accepted.send(connection).await);
    lifecycle.spawn_endless("taking connections", accepting);
}

fn status(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Unavailable | ErrorKind::UnknownOutcome | ErrorKind::DiskFull => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Internal | ErrorKind::Storage => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}

fn as_text(error: Error) -> Response {
    (status(&error), format!("{error}\n")).into_response()
}

/// Adds a Basic challenge for clients that need one. The console omits it, or the browser would show its own prompt.
fn with_challenge(mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Logmill\""));
    }
    response
}

impl Site {
    async fn answer(&self, request: Request) -> Response {
        let ((head, body), service) = (request.into_parts(), &self.gateway.service);
        let Some(connection) = head.extensions.get::<HttpConnection>().cloned() else {
            return as_text(Error::internal("no peer"));
        };
        let path = head.uri.path().to_owned();
        let admit = |gateway| self.guard.admit(service, gateway, &connection, &head);
        let mut response = match &path[1.min(path.len())..] {
            "healthz" => "ok\n".into_response(),
            "readyz" => self.readiness().map_or_else(as_text, |()| "ready\n".into_response()),
            "metrics" => {
                let scraping = async { metrics::scrape(&admit("http").await?, self.certificates.as_deref()).await };
                with_challenge(scraping.await.unwrap_or_else(as_text))
            }
            call if call.starts_with(SERVICE_NAME) => match admit("grpc").await {
                Ok(context) => {
                    let mut request = Request::from_parts(head, body);
                    request.extensions_mut().insert(context);
                    let Ok(response) = self.admin.clone().oneshot(request).await;
                    response.map(Body::new)
                }
                Err(error) => to_status(error).into_http(),
            },
            "v1/sql" => {
                let context = admit("http").await;
                api::respond(sql::answer(&self.gateway, context, Request::from_parts(head, body)).await)
            }
            call if let Some(topic) = call.strip_prefix("v1/topics/") => {
                let context = admit("http").await;
                api::respond(produce::answer(&self.gateway, context, topic, Request::from_parts(head, body)).await)
            }
            call if let Some(name) = call.strip_prefix("v1/subscribe/") => {
                let context = admit("http").await;
                api::respond(subscribe::answer(&self.gateway, context, name, &head).await)
            }
            call if let Some(method) = call.strip_prefix("console/api/") => {
                console::call(&self.gateway, admit("console").await, method, Request::from_parts(head, body)).await
            }
            page if page.is_empty() || page.starts_with("console/") => {
                self.guard.check(service, &connection, &head).and_then(|()| console::file(page)).unwrap_or_else(as_text)
            }
            _ => {
                let context = admit("registry").await;
                with_challenge(registry::answer(&self.gateway.service, context, Request::from_parts(head, body)).await)
            }
        };
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    /// Checks only this node's health. If another node's failure counted, all would be taken out of service at once.
    fn readiness(&self) -> Result<()> {
        self.gateway.require_staying()?;
        let cluster = &self.gateway.service.cluster;
        let view = cluster.view();
        if view.disk_space(cluster.node()) == DiskSpace::Full {
            return Err(Error::new(ErrorKind::DiskFull, "the node's disk is nearly full, so it refuses writes")
                .with_help("delete or trim a topic, or add space"));
        }
        if view.leader(ShardId::CATALOG).is_none() {
            return Err(Error::unavailable("the node reaches no quorum"));
        }
        let mut led = cluster.groups().iter().map(|group| group.id()).filter(|shard| view.leader(*shard).is_some());
        match led.find(|shard| view.voters(*shard).contains(&(cluster.node(), false))) {
            Some(shard) => Err(Error::unavailable(format!("the node's replica of shard {} is catching up", shard.0))),
            None => Ok(()),
        }
    }
}
