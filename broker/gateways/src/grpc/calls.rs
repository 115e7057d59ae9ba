//! Implements the calls of `admin.proto`. Each reaches the service only through its caller's `RequestContext`.

use futures::TryFutureExt;
use logmill_catalog::Change;
use logmill_catalog::nodes::Role;
use logmill_engine::{Broker, Caller, Period};
use logmill_service::RequestContext;
use logmill_types::access::{Acl, UserChange};
use logmill_types::admin::*;
use logmill_types::jobs::Upstream;
use logmill_types::{Error, ErrorKind, NodeId, Offset, PartitionId, RequestId, Result, TopicId};
use logmill_wire::grpc::admin_server::Admin;
use logmill_wire::grpc::to_status;
use tonic::{Request, Status};

use super::{Answer, Gateway, Replies, Statement, as_answer, stopping, too_long, with_heartbeats};
use crate::registry::calls as registry;

/// Splits a request into its message and the caller's context, which the HTTP layer attached after authentication.
fn open<T>(request: Request<T>) -> Result<(RequestContext, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((extensions.remove().ok_or_else(|| to_status(Error::internal("a call has no caller")))?, message))
}

fn offsets(given: Vec<PartitionOffset>) -> Vec<(PartitionId, Offset)> {
    given.into_iter().map(|it| (PartitionId { topic: TopicId(it.topic_id), index: it.partition }, it.offset)).collect()
}

async fn change_acl(context: &RequestContext, request: AclRequest, change: fn(Acl) -> UserChange) -> Result<()> {
    let (user, acl) = Acl::from_info(request.acl.unwrap_or_default())?;
    context.change_user(RequestId(request.request_id), user, change(acl)).await
}

#[tonic::async_trait]
impl Admin for Gateway {
    async fn get_cluster(&self, request: Request<Empty>) -> Answer<ClusterInfo> {
        let (context, _) = open(request)?;
        self.answer(async { Ok(context.cluster_info().await) }).await
    }

    async fn set_maintenance(&self, request: Request<MaintenanceRequest>) -> Answer<Empty> {
        let (context, MaintenanceRequest { node, on }) = open(request)?;
        let cluster = &context.service.cluster;
        self.done(async {
            context.set_role(NodeId(node), if on { Role::Maintenance } else { Role::Serving }).await?;
            let version = cluster.fresh_catalog().await?.version;
            if on { cluster.relieved(NodeId(node), version).await } else { Ok(()) }
        })
        .await
    }

    async fn remove_node(&self, request: Request<NodeRequest>) -> Answer<Empty> {
        let (context, NodeRequest { node }) = open(request)?;
        self.done(context.set_role(NodeId(node), Role::Leaving)).await
    }

    async fn recover(&self, request: Request<RecoverRequest>) -> Answer<Recovery> {
        let (context, RecoverRequest { accept_data_loss }) = open(request)?;
        if !accept_data_loss {
            return Err(to_status(Error::invalid("a recovery can lose data").with_help("set `accept_data_loss`")));
        }
        // Spawn the recovery, so that a client that disconnects does not leave it half done.
        self.answer(async {
            let recovered = tokio::spawn(async move { context.recover().await }).await;
            Ok(Recovery { steps: recovered.map_err(|_| stopping(ErrorKind::UnknownOutcome))?? })
        })
        .await
    }

    type ExportStream = Replies<OperationProgress>;

    async fn export(&self, request: Request<TransferRequest>) -> Answer<Self::ExportStream> {
        self.transfer(open(request)?, true)
    }

    type ImportStream = Replies<OperationProgress>;

    async fn import(&self, request: Request<TransferRequest>) -> Answer<Self::ImportStream> {
        self.transfer(open(request)?, false)
    }

    async fn create_topic(&self, request: Request<CreateTopicRequest>) -> Answer<Empty> {
        let (context, CreateTopicRequest { name, request_id, partitions, config }) = open(request)?;
        self.done(context.change(RequestId(request_id), Change::CreateTopic { name, partitions, config })).await
    }

    async fn delete_topic(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let (context, ChangeRequest { name, request_id }) = open(request)?;
        self.done(context.change(RequestId(request_id), Change::DeleteTopic { name })).await
    }

    async fn list_topics(&self, request: Request<Empty>) -> Answer<TopicList> {
        let (context, _) = open(request)?;
        self.answer(context.topics().map_ok(|topics| TopicList { topics })).await
    }

    async fn get_topic(&self, request: Request<NameRequest>) -> Answer<TopicInfo> {
        let (context, NameRequest { name }) = open(request)?;
        self.answer(context.topic(&name)).await
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Answer<Empty> {
        let (context, AlterTopicRequest { name, request_id, partitions, config, unset }) = open(request)?;
        let set = config.into_iter().map(|(setting, value)| (setting, Some(value)));
        let config = unset.into_iter().map(|setting| (setting, None)).chain(set).collect();
        self.done(context.change(RequestId(request_id), Change::AlterTopic { name, partitions, config })).await
    }

    async fn trim_topic(&self, request: Request<TrimTopicRequest>) -> Answer<Empty> {
        let (context, request) = open(request)?;
        self.done(context.trim(offsets(request.starts))).await
    }

    async fn list_groups(&self, request: Request<Empty>) -> Answer<GroupList> {
        let (context, _) = open(request)?;
        self.answer(context.groups().map_ok(|groups| GroupList { groups })).await
    }

    async fn get_group(&self, request: Request<NameRequest>) -> Answer<GroupInfo> {
        let (context, NameRequest { name }) = open(request)?;
        self.answer(context.group(&name)).await
    }

    async fn reset_group(&self, request: Request<ResetGroupRequest>) -> Answer<Empty> {
        let (context, request) = open(request)?;
        self.done(context.reset_group(&request.name, offsets(request.offsets))).await
    }

    async fn delete_group(&self, request: Request<NameRequest>) -> Answer<Empty> {
        let (context, NameRequest { name }) = open(request)?;
        self.done(context.delete_group(&name)).await
    }

    async fn list_transactions(&self, request: Request<Empty>) -> Answer<TransactionList> {
        let (context, _) = open(request)?;
        self.answer(context.open_transactions().map_ok(|transactions| TransactionList { transactions })).await
    }

    async fn list_jobs(&self, request: Request<Empty>) -> Answer<JobList> {
        let (context, _) = open(request)?;
        self.answer(context.jobs().map_ok(|jobs| JobList { jobs })).await
    }

    async fn get_job(&self, request: Request<NameRequest>) -> Answer<JobInfo> {
        let (context, NameRequest { name }) = open(request)?;
        self.answer(context.job(&name)).await
    }

    async fn pause_job(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let (context, ChangeRequest { name, request_id }) = open(request)?;
        self.done(context.change(RequestId(request_id), Change::PauseJob { name })).await
    }

    async fn resume_job(&self, request: Request<ResumeJobRequest>) -> Answer<Empty> {
        let (context, ResumeJobRequest { name, request_id, skip }) = open(request)?;
        self.done(context.change(RequestId(request_id), Change::ResumeJob { name, skip })).await
    }

    async fn delete_job(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let (context, ChangeRequest { name, request_id }) = open(request)?;
        self.done(context.change(RequestId(request_id), Change::DropJob { name, cascade: false })).await
    }

    type WaitJobStream = Replies<WaitProgress>;

    async fn wait_job(&self, request: Request<WaitJobRequest>) -> Answer<Self::WaitJobStream> {
        let (context, WaitJobRequest { name, finish, cascade, alone }) = open(request)?;
        let finish = finish.then_some(match (cascade, alone) {
            (false, false) => Upstream::Refuse,
            (true, false) => Upstream::Finish,
            (false, true) => Upstream::Leave,
            (true, true) => return Err(to_status(Error::invalid("`cascade` and `alone` say the opposite"))),
        });
        self.stream(|progress| async move { context.wait_for_job(&name, finish, &progress).await })
    }

    type RescaleJobStream = Replies<OperationProgress>;

    async fn rescale_job(&self, request: Request<RescaleJobRequest>) -> Answer<Self::RescaleJobStream> {
        let (context, RescaleJobRequest { name, request_id, author, parallelism }) = open(request)?;
        self.operate(
            async move { context.begin_rescale(&context.caller(request_id, author), &name, parallelism).await },
        )
    }

    type SaveJobStream = Replies<OperationProgress>;

    async fn save_job(&self, request: Request<SavepointRequest>) -> Answer<Self::SaveJobStream> {
        let (context, SavepointRequest { name, request_id, author, url, .. }) = open(request)?;
        self.operate(async move { context.begin_savepoint(&context.caller(request_id, author), &name, &url).await })
    }

    type RestoreJobStream = Replies<OperationProgress>;

    async fn restore_job(&self, request: Request<SavepointRequest>) -> Answer<Self::RestoreJobStream> {
        let (context, SavepointRequest { name, request_id, author, url, parallelism }) = open(request)?;
        self.operate(async move {
            context.begin_restore(&context.caller(request_id, author), &name, &url, parallelism).await
        })
    }

    async fn cancel_operation(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let (context, ChangeRequest { name, request_id }) = open(request)?;
        self.done(context.cancel_operation(RequestId(request_id), &name)).await
    }

    async fn get_job_history(&self, request: Request<NameRequest>) -> Answer<JobHistory> {
        let (context, NameRequest { name }) = open(request)?;
        self.answer(context.job_history(&name)).await
    }

    type DeployJobStream = Replies<OperationProgress>;

    async fn deploy_job(&self, request: Request<DeployJobRequest>) -> Answer<Self::DeployJobStream> {
        let (context, request) = open(request)?;
        let caller = context.caller(request.request_id, request.author.clone());
        self.report(async move { context.deploy(request, caller).await })
    }

    async fn get_job_state(&self, request: Request<JobStateRequest>) -> Answer<JobState> {
        let (context, JobStateRequest { name, key }) = open(request)?;
        self.answer(context.job_state(&name, key.as_deref()).map_ok(|json| JobState { json })).await
    }

    type VerifyJobStream = Replies<VerifyReply>;

    async fn verify_job(&self, request: Request<VerifyRequest>) -> Answer<Self::VerifyJobStream> {
        let (context, VerifyRequest { name, from, until }) = open(request)?;
        let limit = self.query_timeout;
        self.stream(move |sender| async move {
            let _counted = context.begin_statement()?;
            let verifying = tokio::time::timeout(limit, context.verify(&name, Period { from, until }));
            for reply in with_heartbeats(verifying, &sender).await.map_err(|_| too_long(limit))?? {
                let Ok(()) = sender.send(Ok(reply)).await else { break };
            }
            Ok(())
        })
    }

    async fn list_subjects(&self, request: Request<Empty>) -> Answer<SubjectList> {
        let (context, _) = open(request)?;
        self.answer(registry::list(&context)).await
    }

    async fn get_schema(&self, request: Request<SchemaRequest>) -> Answer<SchemaInfo> {
        let (context, request) = open(request)?;
        self.answer(registry::get(&context, request)).await
    }

    async fn register_schema(&self, request: Request<NewSchemaRequest>) -> Answer<SchemaInfo> {
        let (context, request) = open(request)?;
        self.answer(registry::register(&context, request)).await
    }

    async fn check_schema(&self, request: Request<NewSchemaRequest>) -> Answer<SchemaProblems> {
        let (context, request) = open(request)?;
        self.answer(registry::check(&context, request)).await
    }

    async fn delete_schema(&self, request: Request<DeleteSchemaRequest>) -> Answer<Empty> {
        let (context, request) = open(request)?;
        self.answer(registry::delete(&context, request)).await
    }

    async fn set_compatibility(&self, request: Request<CompatibilityRequest>) -> Answer<Empty> {
        let (context, request) = open(request)?;
        self.answer(registry::set_compatibility(&context, request)).await
    }

    async fn list_users(&self, request: Request<Empty>) -> Answer<UserList> {
        let (context, _) = open(request)?;
        self.answer(context.users().map_ok(|users| UserList { users })).await
    }

    async fn set_user(&self, request: Request<SetUserRequest>) -> Answer<Empty> {
        let (context, request) = open(request)?;
        self.done(context.set_user(request)).await
    }

    async fn delete_user(&self, request: Request<ChangeRequest>) -> Answer<Empty> {
        let (context, ChangeRequest { name, request_id }) = open(request)?;
        self.done(context.change_user(RequestId(request_id), name, UserChange::Delete)).await
    }

    async fn list_acls(&self, request: Request<Empty>) -> Answer<AclList> {
        let (context, _) = open(request)?;
        self.answer(context.acls().map_ok(|acls| AclList { acls })).await
    }

    async fn create_acl(&self, request: Request<AclRequest>) -> Answer<Empty> {
        let (context, request) = open(request)?;
        self.done(change_acl(&context, request, UserChange::AddAcl)).await
    }

    async fn delete_acl(&self, request: Request<AclRequest>) -> Answer<Empty> {
        let (context, request) = open(request)?;
        self.done(change_acl(&context, request, UserChange::RemoveAcl)).await
    }

    type SqlStream = Replies<SqlReply>;

    async fn sql(&self, request: Request<SqlRequest>) -> Answer<Self::SqlStream> {
        let (context, SqlRequest { statement: text, request_id, author, attachment }) = open(request)?;
        let caller = Caller { attachment: attachment.map(Into::into), ..context.caller(request_id, author) };
        let permit = context.begin_statement().map_err(to_status)?;
        as_answer(self.run_statement(context, Statement { text, parameters: Vec::new(), caller, permit }))
    }
}
