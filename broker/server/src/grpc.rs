//! The administration gateway. `admin.proto` has the calls.

use std::io;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use logmill_proto::admin::admin_server::{Admin, AdminServer};
use logmill_proto::admin::*;
use logmill_proto::catalog::Change;
use logmill_proto::engine::Broker;
use logmill_proto::limits::MAX_STATEMENT_BYTES;
use logmill_proto::wire::to_status;
use logmill_proto::{Error, RequestId, Result};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::Core;

/// A query that has no row to send yet says this often that it is working.
const HEARTBEAT: Duration = Duration::from_millis(250);

type Answer<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) fn serve(core: Core, listener: std::net::TcpListener, address: String) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
    let lifecycle = core.lifecycle().clone();
    let admin = AdminServer::new(Gateway { core, address }).max_decoding_message_size(2 * MAX_STATEMENT_BYTES);
    let serving = Server::builder().serve_with_incoming(admin, incoming);
    lifecycle
        .spawn_vital("serving gRPC", serving.map(|ended| ended.map_err(|cause| Error::internal(cause.to_string()))));
    Ok(())
}

struct Gateway {
    core: Core,
    address: String,
}

fn answer<T>(outcome: Result<T>) -> Answer<T> {
    outcome.map(Response::new).map_err(to_status)
}

fn stopping() -> Error {
    Error::new(logmill_proto::ErrorKind::UnknownOutcome, "the node is stopping")
}

impl Gateway {
    async fn change(&self, request: u64, change: Change) -> Answer<Empty> {
        tokio::select! {
            changed = self.core.service().change(RequestId(request), change) => answer(changed.map(|()| Empty {})),
            () = self.core.lifecycle().stopping() => answer(Err(stopping())),
        }
    }

    /// Runs `work` until it ends or its client goes. Whatever ends it early, the client is sent an error.
    fn stream<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        work: impl FnOnce(Core, mpsc::Sender<Result<T>>) -> F,
    ) -> Answer<Replies<T>> {
        let (sender, receiver) = mpsc::channel(2);
        let work = AssertUnwindSafe(work(self.core.clone(), sender.clone())).catch_unwind();
        let lifecycle = self.core.lifecycle().clone();
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = work => outcome.unwrap_or_else(|_| Err(Error::internal("the request panicked: see the node's log"))),
                () = lifecycle.stopping() => Err(stopping()),
                () = sender.closed() => return,
            };
            if let Err(error) = outcome {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver).map_err(to_status).boxed()))
    }
}

#[tonic::async_trait]
impl Admin for Gateway {
    async fn get_cluster(&self, _: Request<Empty>) -> Answer<ClusterInfo> {
        answer(Ok(self.core.service().cluster_info(&self.address)))
    }

    async fn create_topic(&self, request: Request<CreateTopicRequest>) -> Answer<Empty> {
        let CreateTopicRequest { name, request_id, partitions, config } = request.into_inner();
        self.change(request_id, Change::CreateTopic { name, partitions, config }).await
    }

    async fn delete_topic(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let ChangeRequest { name, request_id } = request.into_inner();
        self.change(request_id, Change::DeleteTopic { name }).await
    }

    async fn list_topics(&self, _: Request<Empty>) -> Answer<TopicList> {
        let (service, catalog) = (self.core.service(), self.core.service().catalog());
        let topics = catalog.topics.values().map(|topic| service.topic_info(&catalog, topic));
        answer(topics.collect::<Result<_>>().map(|topics| TopicList { topics }).map_err(retry_if_deleted))
    }

    async fn get_topic(&self, request: Request<NameRequest>) -> Answer<TopicInfo> {
        let (service, catalog) = (self.core.service(), self.core.service().catalog());
        answer(catalog.topic(&request.get_ref().name).and_then(|topic| service.topic_info(&catalog, topic)))
    }

    async fn list_jobs(&self, _: Request<Empty>) -> Answer<JobList> {
        let (service, catalog) = (self.core.service(), self.core.service().catalog());
        let jobs = catalog.jobs.values().map(|job| service.job_info(&catalog, job));
        answer(jobs.collect::<Result<_>>().map(|jobs| JobList { jobs }).map_err(retry_if_deleted))
    }

    async fn get_job(&self, request: Request<NameRequest>) -> Answer<JobInfo> {
        let (service, catalog) = (self.core.service(), self.core.service().catalog());
        answer(catalog.job(&request.get_ref().name).and_then(|job| service.job_info(&catalog, job)))
    }

    async fn pause_job(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let ChangeRequest { name, request_id } = request.into_inner();
        self.change(request_id, Change::PauseJob { name }).await
    }

    async fn resume_job(&self, request: Request<ResumeJobRequest>) -> Answer<Empty> {
        let ResumeJobRequest { name, request_id, skip } = request.into_inner();
        self.change(request_id, Change::ResumeJob { name, skip }).await
    }

    async fn delete_job(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let ChangeRequest { name, request_id } = request.into_inner();
        self.change(request_id, Change::DropJob { name, cascade: false }).await
    }

    type WaitJobStream = Replies<WaitProgress>;

    async fn wait_job(&self, request: Request<WaitJobRequest>) -> Answer<Self::WaitJobStream> {
        let WaitJobRequest { name, finish } = request.into_inner();
        self.stream(|core, progress| async move { core.service().wait_for_job(&name, finish, &progress).await })
    }

    type SqlStream = Replies<SqlReply>;

    async fn sql(&self, request: Request<SqlRequest>) -> Answer<Self::SqlStream> {
        let SqlRequest { statement, request_id } = request.into_inner();
        self.stream(|core, sender| async move {
            let mut replies = core.sql(&statement, RequestId(request_id)).await?;
            let heartbeat = |_| Some(Ok(SqlReply::default()));
            while let Some(reply) = tokio::time::timeout(HEARTBEAT, replies.next()).await.unwrap_or_else(heartbeat) {
                let Ok(()) = sender.send(Ok(reply?)).await else { break };
            }
            Ok(())
        })
    }
}

/// A list fails only for the moment when one of its entries is deleted while it is being made.
fn retry_if_deleted(error: Error) -> Error {
    if error.kind() == logmill_proto::ErrorKind::NotFound { Error::unavailable(error.message()) } else { error }
}
