//! The administration gateway. `admin.proto` has the calls. Any other request on its port is the schema registry's.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use logmill_cluster::SlowWork;
use logmill_proto::admin::admin_server::{Admin, AdminServer};
use logmill_proto::admin::*;
use logmill_proto::catalog::Change;
use logmill_proto::engine::{Broker, Caller, Deployed, Period};
use logmill_proto::limits::{MAX_MODULE_BYTES, MAX_STATEMENT_BYTES};
use logmill_proto::nodes::Role;
use logmill_proto::wire::to_status;
use logmill_proto::{Error, ErrorKind, NodeId, Offset, PartitionId, RequestId, Result, TopicId};
use logmill_service::Service;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::Core;
use crate::registry::{self, calls};

/// A query that has no row to send yet says this often that it is working.
const HEARTBEAT: Duration = Duration::from_millis(250);

type Answer<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(crate) struct Gateway {
    core: Core,
    /// Cancelled once the node is on its way out, and sends its clients to the others.
    leaving: CancellationToken,
    statements: TaskTracker,
}

fn stopping(kind: ErrorKind) -> Error {
    Error::new(kind, "the node is stopping")
}

impl Gateway {
    pub fn serve(core: Core, listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
        let gateway = Self { core, leaving: CancellationToken::new(), statements: TaskTracker::new() };
        let admin =
            AdminServer::new(gateway.clone()).max_decoding_message_size(MAX_MODULE_BYTES + 2 * MAX_STATEMENT_BYTES);
        let core = gateway.core.clone();
        let routes =
            Routes::new(admin).into_axum_router().fallback(move |request| registry::answer(core.clone(), request));
        let serving = Server::builder().accept_http1(true).add_routes(routes.into()).serve_with_incoming(incoming);
        gateway
            .core
            .lifecycle()
            .spawn_vital("serving gRPC", serving.map_err(|cause| Error::internal(cause.to_string())));
        Ok(gateway)
    }

    /// The result resolves once the statements that are running have ended. Clients cannot simply repeat those.
    pub fn refuse_new_calls(&self) -> impl Future<Output = ()> {
        self.leaving.cancel();
        self.statements.close();
        self.statements.wait()
    }

    fn require_staying(&self) -> Result<(), Status> {
        if self.leaving.is_cancelled() { Err(to_status(stopping(ErrorKind::Unavailable))) } else { Ok(()) }
    }

    async fn answer<T>(&self, work: impl Future<Output = Result<T>>) -> Answer<T> {
        self.require_staying()?;
        tokio::select! {
            outcome = work => outcome.map(Response::new).map_err(to_status),
            () = self.core.lifecycle().stopping() => Err(to_status(stopping(ErrorKind::UnknownOutcome))),
        }
    }

    async fn change(&self, request: u64, change: Change) -> Answer<Empty> {
        self.answer(self.core.service().change(RequestId(request), change).map_ok(|()| Empty {})).await
    }

    /// Runs `work` until it ends or its client goes. Whatever ends it early, the client is sent an error.
    fn stream<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        work: impl FnOnce(Core, mpsc::Sender<Result<T>>) -> F,
    ) -> Answer<Replies<T>> {
        self.require_staying()?;
        let (sender, receiver) = mpsc::channel(2);
        let work = AssertUnwindSafe(SlowWork::watch(work(self.core.clone(), sender.clone()))).catch_unwind();
        let lifecycle = self.core.lifecycle().clone();
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = work => outcome.unwrap_or_else(|_| Err(Error::internal("the request panicked: see the node's log"))),
                () = lifecycle.stopping() => Err(stopping(ErrorKind::UnknownOutcome)),
                () = sender.closed() => return,
            };
            if let Err(error) = outcome {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver).map_err(to_status).boxed()))
    }

    /// Begins an operation, and reports on it until it ends.
    fn operate<F: Future<Output = Result<RequestId>> + Send + 'static>(
        &self,
        begin: impl FnOnce(Arc<Service>) -> F,
    ) -> Answer<Replies<OperationProgress>> {
        self.report(|core| begin(core.service().clone()).map_ok(Deployed::Begun))
    }

    fn transfer(&self, request: TransferRequest, is_export: bool) -> Answer<Replies<OperationProgress>> {
        self.stream(move |core, sender| async move {
            let (service, caller, url) = (core.service(), caller(request.request_id, String::new()), &request.url);
            let progress = |text| _ = sender.try_send(Ok(OperationProgress { text, done: false }));
            let text = match is_export {
                true => with_heartbeats(service.export(&caller, url, progress), &sender).await?,
                false => with_heartbeats(service.import(&caller, url, progress), &sender).await?,
            };
            let _ = sender.send(Ok(OperationProgress { text, done: true })).await;
            Ok(())
        })
    }

    fn report<F: Future<Output = Result<Deployed>> + Send + 'static>(
        &self,
        begin: impl FnOnce(Core) -> F,
    ) -> Answer<Replies<OperationProgress>> {
        self.stream(|core, sender| {
            let beginning = begin(core.clone());
            async move {
                let progress = |text| _ = sender.try_send(Ok(OperationProgress { text, done: false }));
                let text = match with_heartbeats(beginning, &sender).await? {
                    Deployed::Done(report) => report,
                    Deployed::Begun(id) => core.service().await_outcome(id, progress).await?,
                };
                let _ = sender.send(Ok(OperationProgress { text, done: true })).await;
                Ok(())
            }
        })
    }
}

fn caller(request: u64, author: String) -> Caller {
    Caller { request: RequestId(request), author, attachment: None }
}

async fn with_heartbeats<T, R: Default>(work: impl Future<Output = T>, sender: &mpsc::Sender<Result<R>>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(HEARTBEAT, &mut work).await {
            Ok(done) => return done,
            Err(_) => _ = sender.try_send(Ok(R::default())),
        }
    }
}

#[tonic::async_trait]
impl Admin for Gateway {
    async fn get_cluster(&self, _: Request<Empty>) -> Answer<ClusterInfo> {
        self.answer(async { Ok(self.core.service().cluster().info()) }).await
    }

    async fn set_maintenance(&self, request: Request<MaintenanceRequest>) -> Answer<Empty> {
        let (MaintenanceRequest { node, on }, cluster) = (request.into_inner(), self.core.service().cluster());
        self.answer(async {
            cluster.set_role(NodeId(node), if on { Role::Maintenance } else { Role::Serving }).await?;
            cluster.fresh_catalog().await?;
            if on { cluster.relieved(NodeId(node)).await } else { Ok(()) }.map(|()| Empty {})
        })
        .await
    }

    async fn remove_node(&self, request: Request<NodeRequest>) -> Answer<Empty> {
        let cluster = self.core.service().cluster();
        self.answer(cluster.set_role(NodeId(request.get_ref().node), Role::Leaving).map_ok(|()| Empty {})).await
    }

    async fn recover(&self, request: Request<RecoverRequest>) -> Answer<Recovery> {
        if !request.get_ref().accept_data_loss {
            return Err(to_status(Error::invalid("a recovery can lose data").with_help("set `accept_data_loss`")));
        }
        // Spawned, so that a client which gives up does not leave it half done.
        let service = self.core.service().clone();
        self.answer(async {
            let recovered = tokio::spawn(async move { service.recover().await }).await;
            Ok(Recovery { steps: recovered.map_err(|_| stopping(ErrorKind::UnknownOutcome))?? })
        })
        .await
    }

    type ExportStream = Replies<OperationProgress>;

    async fn export(&self, request: Request<TransferRequest>) -> Answer<Self::ExportStream> {
        self.transfer(request.into_inner(), true)
    }

    type ImportStream = Replies<OperationProgress>;

    async fn import(&self, request: Request<TransferRequest>) -> Answer<Self::ImportStream> {
        self.transfer(request.into_inner(), false)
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
        let service = self.core.service();
        self.answer(async {
            let catalog = service.fresh_catalog().await?;
            let topics: Vec<_> = catalog.topics.values().map(|topic| service.topic_info(&catalog, topic)).collect();
            Ok(TopicList { topics: list(topics).await? })
        })
        .await
    }

    async fn get_topic(&self, request: Request<NameRequest>) -> Answer<TopicInfo> {
        let (service, name) = (self.core.service(), request.into_inner().name);
        self.answer(async {
            let catalog = service.fresh_catalog().await?;
            service.topic_info(&catalog, catalog.topic(&name)?).await
        })
        .await
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Answer<Empty> {
        let AlterTopicRequest { name, request_id, partitions, config, unset } = request.into_inner();
        let set = config.into_iter().map(|(setting, value)| (setting, Some(value)));
        let config = unset.into_iter().map(|setting| (setting, None)).chain(set).collect();
        self.change(request_id, Change::AlterTopic { name, partitions, config }).await
    }

    async fn trim_topic(&self, request: Request<TrimTopicRequest>) -> Answer<Empty> {
        self.answer(self.core.service().trim(offsets(request.into_inner().starts)).map_ok(|()| Empty {})).await
    }

    async fn list_groups(&self, _: Request<Empty>) -> Answer<GroupList> {
        let service = self.core.service();
        self.answer(async {
            let names = service.groups(service.all_shards()).await?;
            Ok(GroupList { groups: list(names.iter().map(|group| service.group_info(&group.name)).collect()).await? })
        })
        .await
    }

    async fn get_group(&self, request: Request<NameRequest>) -> Answer<GroupInfo> {
        self.answer(self.core.service().group_info(&request.get_ref().name)).await
    }

    async fn reset_group(&self, request: Request<ResetGroupRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        self.answer(self.core.service().reset_group(&request.name, offsets(request.offsets)).map_ok(|()| Empty {}))
            .await
    }

    async fn delete_group(&self, request: Request<NameRequest>) -> Answer<Empty> {
        self.answer(self.core.service().delete_group(&request.get_ref().name).map_ok(|()| Empty {})).await
    }

    async fn list_transactions(&self, _: Request<Empty>) -> Answer<TransactionList> {
        self.answer(self.core.service().open_transactions().map_ok(|transactions| TransactionList { transactions }))
            .await
    }

    async fn list_jobs(&self, _: Request<Empty>) -> Answer<JobList> {
        let service = self.core.service();
        self.answer(async {
            let catalog = service.catalog_for_report(|catalog| !catalog.jobs.is_empty()).await?;
            let jobs: Vec<_> = catalog.jobs.values().map(|job| service.job_info(&catalog, job)).collect();
            Ok(JobList { jobs: list(jobs).await? })
        })
        .await
    }

    async fn get_job(&self, request: Request<NameRequest>) -> Answer<JobInfo> {
        let (service, name) = (self.core.service(), request.into_inner().name);
        self.answer(async {
            let catalog = service.catalog_for_report(|catalog| catalog.job(&name).is_ok()).await?;
            service.job_info(&catalog, catalog.job(&name)?).await
        })
        .await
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

    async fn list_subjects(&self, _: Request<Empty>) -> Answer<SubjectList> {
        self.answer(calls::list(self.core.service())).await
    }

    async fn get_schema(&self, request: Request<SchemaRequest>) -> Answer<SchemaInfo> {
        self.answer(calls::get(self.core.service(), request.into_inner())).await
    }

    async fn register_schema(&self, request: Request<NewSchemaRequest>) -> Answer<SchemaInfo> {
        self.answer(calls::register(self.core.service(), request.into_inner())).await
    }

    async fn check_schema(&self, request: Request<NewSchemaRequest>) -> Answer<SchemaProblems> {
        self.answer(calls::check(self.core.service(), request.into_inner())).await
    }

    async fn delete_schema(&self, request: Request<DeleteSchemaRequest>) -> Answer<Empty> {
        self.answer(calls::delete(self.core.service(), request.into_inner())).await
    }

    async fn set_compatibility(&self, request: Request<CompatibilityRequest>) -> Answer<Empty> {
        self.answer(calls::set_compatibility(self.core.service(), request.into_inner())).await
    }

    type WaitJobStream = Replies<WaitProgress>;

    async fn wait_job(&self, request: Request<WaitJobRequest>) -> Answer<Self::WaitJobStream> {
        let WaitJobRequest { name, finish } = request.into_inner();
        self.stream(|core, progress| async move { core.service().wait_for_job(&name, finish, &progress).await })
    }

    type RescaleJobStream = Replies<OperationProgress>;

    async fn rescale_job(&self, request: Request<RescaleJobRequest>) -> Answer<Self::RescaleJobStream> {
        let RescaleJobRequest { name, request_id, author, parallelism } = request.into_inner();
        self.operate(move |service| async move {
            service.begin_rescale(&caller(request_id, author), &name, parallelism).await
        })
    }

    type SaveJobStream = Replies<OperationProgress>;

    async fn save_job(&self, request: Request<SavepointRequest>) -> Answer<Self::SaveJobStream> {
        let SavepointRequest { name, request_id, author, url, .. } = request.into_inner();
        self.operate(
            move |service| async move { service.begin_savepoint(&caller(request_id, author), &name, &url).await },
        )
    }

    type RestoreJobStream = Replies<OperationProgress>;

    async fn restore_job(&self, request: Request<SavepointRequest>) -> Answer<Self::RestoreJobStream> {
        let SavepointRequest { name, request_id, author, url, parallelism } = request.into_inner();
        self.operate(move |service| async move {
            service.begin_restore(&caller(request_id, author), &name, &url, parallelism).await
        })
    }

    async fn cancel_operation(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let ChangeRequest { name, request_id } = request.into_inner();
        self.answer(self.core.service().cancel_operation(RequestId(request_id), &name).map_ok(|()| Empty {})).await
    }

    async fn get_job_history(&self, request: Request<NameRequest>) -> Answer<JobHistory> {
        self.answer(self.core.service().job_history(&request.get_ref().name)).await
    }

    type DeployJobStream = Replies<OperationProgress>;

    async fn deploy_job(&self, request: Request<DeployJobRequest>) -> Answer<Self::DeployJobStream> {
        let request = request.into_inner();
        let caller = caller(request.request_id, request.author.clone());
        self.report(|core| async move { core.deploy(request, caller).await })
    }

    async fn get_job_state(&self, request: Request<JobStateRequest>) -> Answer<JobState> {
        let JobStateRequest { name, key } = request.into_inner();
        self.answer(self.core.service().job_state(&name, key.as_deref()).map_ok(|json| JobState { json })).await
    }

    type VerifyJobStream = Replies<VerifyReply>;

    async fn verify_job(&self, request: Request<VerifyRequest>) -> Answer<Self::VerifyJobStream> {
        let VerifyRequest { name, from, until } = request.into_inner();
        self.stream(move |core, sender| async move {
            for reply in with_heartbeats(core.verify(&name, Period { from, until }), &sender).await? {
                let Ok(()) = sender.send(Ok(reply)).await else { break };
            }
            Ok(())
        })
    }

    type SqlStream = Replies<SqlReply>;

    async fn sql(&self, request: Request<SqlRequest>) -> Answer<Self::SqlStream> {
        let SqlRequest { statement, request_id, author, attachment } = request.into_inner();
        let caller = Caller { attachment: attachment.map(Into::into), ..caller(request_id, author) };
        let running = self.statements.token();
        let replies = self.stream(|core, sender| async move {
            let mut replies = core.sql(&statement, caller).await?;
            while let Some(reply) = with_heartbeats(replies.next(), &sender).await {
                let Ok(()) = sender.send(Ok(reply?)).await else { break };
            }
            Ok(())
        })?;
        // It counts as running until its client has taken the last reply.
        Ok(replies.map(|replies| replies.inspect(move |_| _ = &running).boxed()))
    }
}

/// A list fails only for the moment when one of its entries is deleted while it is being made.
async fn list<T>(entries: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    const AT_ONCE: usize = 16;
    let listed: Result<_> = futures::stream::iter(entries).buffered(AT_ONCE).try_collect().await;
    listed
        .map_err(|error| if error.kind() == ErrorKind::NotFound { Error::unavailable(error.message()) } else { error })
}

fn offsets(given: Vec<PartitionOffset>) -> Vec<(PartitionId, Offset)> {
    given.into_iter().map(|it| (PartitionId { topic: TopicId(it.topic_id), index: it.partition }, it.offset)).collect()
}
