//! The gRPC admin gateway: how calls are answered, streamed and stopped. `admin.proto` defines the calls.

mod calls;
mod statement;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use logmill_cluster::SlowWork;
use logmill_engine::Deployed;
use logmill_jobs::await_outcome;
use logmill_service::{RequestContext, Service};
use logmill_types::admin::{OperationProgress, TransferRequest};
use logmill_types::units::format_duration;
use logmill_types::{Error, ErrorCode, ErrorKind, RequestId, Result};
use logmill_wire::grpc::to_status;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::{Response, Status};

pub(crate) use self::statement::Statement;

/// A call that has nothing to send yet sends an empty reply this often, to show that it is still running.
const HEARTBEAT: Duration = Duration::from_millis(250);

type Answer<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub struct Gateway {
    pub service: Arc<Service>,
    query_timeout: Duration,
    /// This is cancelled once the node begins to shut down and sends its clients to other nodes.
    leaving: CancellationToken,
    /// The statements that a node lets end before it leaves.
    statements: TaskTracker,
}

fn stopping(kind: ErrorKind) -> Error {
    Error::new(kind, "the node is stopping")
}

impl Gateway {
    pub fn new(service: Arc<Service>, query_timeout: Duration) -> Self {
        Self { service, query_timeout, leaving: CancellationToken::new(), statements: TaskTracker::new() }
    }

    /// Rejects new calls. The future resolves once running statements end, since clients cannot safely retry those.
    pub fn refuse_new_calls(&self) -> impl Future<Output = ()> {
        self.leaving.cancel();
        self.statements.close();
        self.statements.wait()
    }

    pub fn require_staying(&self) -> Result<()> {
        if self.leaving.is_cancelled() { Err(stopping(ErrorKind::Unavailable)) } else { Ok(()) }
    }

    async fn answer<T>(&self, work: impl Future<Output = Result<T>>) -> Answer<T> {
        self.require_staying().map_err(to_status)?;
        tokio::select! {
            outcome = work => outcome.map(Response::new).map_err(to_status),
            () = self.service.cluster.lifecycle().stopping() => Err(to_status(stopping(ErrorKind::UnknownOutcome))),
        }
    }

    async fn done(&self, work: impl Future<Output = Result<()>>) -> Answer<logmill_types::admin::Empty> {
        self.answer(work.map_ok(|()| Default::default())).await
    }

    /// Answers a call with what `work` sends.
    fn stream<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        work: impl FnOnce(mpsc::Sender<Result<T>>) -> F,
    ) -> Answer<Replies<T>> {
        as_answer(self.spawn(work))
    }

    /// Runs `work` until it ends or its client disconnects. If anything else ends it early, the client gets an error.
    fn spawn<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        work: impl FnOnce(mpsc::Sender<Result<T>>) -> F,
    ) -> Result<BoxStream<'static, Result<T>>> {
        self.require_staying()?;
        let (sender, receiver) = mpsc::channel(2);
        let work = AssertUnwindSafe(SlowWork::watch(work(sender.clone()))).catch_unwind();
        let lifecycle = self.service.cluster.lifecycle().clone();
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
        Ok(ReceiverStream::new(receiver).boxed())
    }

    /// Begins an operation, and reports on it until it ends.
    fn operate(
        &self,
        beginning: impl Future<Output = Result<RequestId>> + Send + 'static,
    ) -> Answer<Replies<OperationProgress>> {
        self.report(beginning.map_ok(Deployed::Begun))
    }

    fn transfer(
        &self,
        (context, request): (RequestContext, TransferRequest),
        is_export: bool,
    ) -> Answer<Replies<OperationProgress>> {
        self.stream(move |sender| async move {
            let (caller, url) = (context.caller(request.request_id, String::new()), &request.url);
            let progress = |text| _ = sender.try_send(Ok(OperationProgress { text, done: false }));
            let text = match is_export {
                true => with_heartbeats(context.export(&caller, url, progress), &sender).await?,
                false => with_heartbeats(context.import(&caller, url, progress), &sender).await?,
            };
            let _ = sender.send(Ok(OperationProgress { text, done: true })).await;
            Ok(())
        })
    }

    /// Runs `beginning`. If that begins an operation, it reports on the operation until that ends.
    fn report(
        &self,
        beginning: impl Future<Output = Result<Deployed>> + Send + 'static,
    ) -> Answer<Replies<OperationProgress>> {
        let cluster = self.service.cluster.clone();
        self.stream(|sender| async move {
            let progress = |text| _ = sender.try_send(Ok(OperationProgress { text, done: false }));
            let text = match with_heartbeats(beginning, &sender).await? {
                Deployed::Done(report) => report,
                Deployed::Begun(id) => await_outcome(&cluster, id, progress).await?,
            };
            let _ = sender.send(Ok(OperationProgress { text, done: true })).await;
            Ok(())
        })
    }
}

fn as_answer<T: Send + 'static>(replies: Result<BoxStream<'static, Result<T>>>) -> Answer<Replies<T>> {
    Ok(Response::new(replies.map_err(to_status)?.map_err(to_status).boxed()))
}

fn too_long(limit: Duration) -> Error {
    let problem = format!("the query was stopped after {}", format_duration(limit.as_millis() as i64));
    Error::from(ErrorCode::QueryStopped).with_message(problem)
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
