//! The `logmill acl` command.

use clap::ArgGroup;
use logmill_client::{Acl, Client};
use logmill_types::access::Action;
use logmill_types::units::counted;

use crate::failure::Outcome;
use crate::output::{Output, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Allow or deny a user an operation
    Create(Rule),
    /// List the ACLs
    List,
    /// Delete the ACLs that the same flags created
    Delete(Rule),
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("principal").required(true)), group(ArgGroup::new("resource").required(true)))]
pub struct Rule {
    /// The user to allow it, or `*` for all who have logged in
    #[arg(long, value_name = "USER", group = "principal")]
    allow_principal: Option<String>,
    /// The user to deny it, whatever else allows it
    #[arg(long, value_name = "USER", group = "principal")]
    deny_principal: Option<String>,
    /// read, write, create, delete, alter, describe or all. Repeat it, or use commas, for more
    #[arg(long, required = true, value_delimiter = ',')]
    operation: Vec<Action>,
    /// A topic, table or view, or `*` for all
    #[arg(long, value_name = "NAME", group = "resource")]
    topic: Option<String>,
    /// A consumer group
    #[arg(long, value_name = "NAME", group = "resource")]
    group: Option<String>,
    /// A producer's transactional id
    #[arg(long, value_name = "ID", group = "resource")]
    transactional_id: Option<String>,
    /// A job, view or function
    #[arg(long, value_name = "NAME", group = "resource")]
    job: Option<String>,
    /// A subject in the schema registry
    #[arg(long, value_name = "SUBJECT", group = "resource")]
    schema: Option<String>,
    /// The cluster: its nodes, users, ACLs, secrets, sinks and metrics
    #[arg(long, group = "resource")]
    cluster: bool,
    /// Cover every name that starts with the one given
    #[arg(long, conflicts_with = "cluster")]
    prefix: bool,
}

impl Rule {
    fn acls(self) -> Vec<Acl> {
        let named = [
            ("topic", self.topic),
            ("group", self.group),
            ("transactional-id", self.transactional_id),
            ("job", self.job),
            ("schema", self.schema),
        ];
        let named = named.into_iter().find_map(|(resource, name)| Some((resource, name?)));
        let ((resource, name), deny) = (named.unwrap_or(("cluster", String::new())), self.deny_principal.is_some());
        let user = self.allow_principal.or(self.deny_principal).unwrap_or_default();
        let acls = self.operation.iter().map(|operation| {
            let mut acl = Acl::allow(&user, &operation.to_string(), resource, &name);
            (acl.prefix, acl.deny) = (self.prefix, deny);
            acl
        });
        acls.collect()
    }
}

pub async fn run(client: &Client, output: Output, command: Command) -> Outcome {
    let (acls, creates) = match command {
        Command::Create(rule) => (rule.acls(), true),
        Command::Delete(rule) => (rule.acls(), false),
        Command::List => {
            let header = ["principal", "permission", "operation", "resource", "name", "pattern"];
            return output.list(&client.acls().await?, header, |it| {
                let (permission, pattern) =
                    (if it.deny { "deny" } else { "allow" }, if it.prefix { "prefix" } else { "literal" });
                [&it.principal, permission, &it.operation, &it.resource, &it.name, pattern].map(str::to_owned)
            });
        }
    };
    let count = counted(acls.len() as u64, "ACL");
    for acl in acls {
        if creates { client.create_acl(acl).await? } else { client.delete_acl(acl).await? }
    }
    note(format_args!("{} {count}", if creates { "created" } else { "deleted" }));
    Ok(())
}
