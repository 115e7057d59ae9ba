//! Logmill as a library, for a program that runs its own processors natively. See [`Embedded`].

#![warn(missing_docs)]

mod args;
mod commands;
mod embedded;
mod failure;
mod inference;
mod input;
mod login;
mod meta;
mod object;
mod output;
mod schemas;
mod settings;

use std::cell::Cell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{CommandFactory, Parser};
use logmill_functions::Natives;
use logmill_types::limits::THREAD_STACK_BYTES;
use logmill_types::memory::CountingAllocator;

use self::args::{Args, Command};
pub use self::embedded::{Embedded, Node};
use self::failure::{Failure, Outcome};

#[global_allocator]
static ALLOCATOR: CountingAllocator<mimalloc::MiMalloc> = CountingAllocator(mimalloc::MiMalloc);

/// Tokio's event interval. A poll of bulk work takes up to 1 ms, so the default of 61 would delay live records.
const POLLS_BETWEEN_LOOKS_AT_SOCKETS: u32 = 7;

/// Returns this thread's free memory to the system. The allocator keeps memory freed by another thread until the owning
/// thread allocates again, so it would otherwise grow under load and never shrink at rest.
fn return_free_memory() {
    const INTERVAL: Duration = Duration::from_millis(250);
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() >= INTERVAL {
        // The collection is not forced, or a busy node would give up pages only to fault them in again.
        mimalloc::collect(false);
        LAST.set(Instant::now());
    }
}

fn run_command_line(natives: Natives) -> ExitCode {
    let args = Args::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(THREAD_STACK_BYTES)
        .event_interval(POLLS_BETWEEN_LOOKS_AT_SOCKETS)
        .on_thread_park(return_free_memory)
        .build();
    let outcome = runtime.map_err(|cause| Failure::new(format!("cannot start threads: {cause}"))).and_then(|runtime| {
        let outcome = runtime.block_on(run(args, natives));
        // A thread may still be reading stdin.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(Failure::Differs) => ExitCode::from(3),
        Err(Failure::Error(error)) => {
            output::note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(Args { server, timeout, output, command, login }: Args, natives: Natives) -> Outcome {
    let client = || login.apply(server.with_timeout(timeout));
    match command {
        Command::Serve(serve) => commands::serve::run(*serve, natives).await,
        Command::Demo(demo) => commands::demo::run(output, demo).await,
        Command::Cluster(cluster) => commands::cluster::run(&client()?, output, cluster).await,
        Command::Topic(topic) => commands::topic::run(&client()?, output, topic).await,
        Command::Produce(produce) => commands::produce::run(&client()?, output, produce).await,
        Command::Consume(consume) => commands::consume::run(&client()?, consume).await,
        Command::Group(group) => commands::group::run(&client()?, output, group).await,
        Command::Transaction(transaction) => commands::transaction::run(&client()?, output, transaction).await,
        Command::Schema(schema) => commands::schema::run(&client()?, output, schema).await,
        Command::Infer(infer) => commands::infer::run(&client()?, output, infer).await,
        Command::Sql(sql) => commands::sql::run(&client()?, output, sql).await,
        Command::Apply(apply) => commands::apply::run(&client()?, output, apply).await,
        Command::Lineage(lineage) => commands::lineage::run(&client()?, output, lineage).await,
        Command::Erase(erase) => commands::erase::run(&client()?, output, erase).await,
        Command::Function(function) => commands::function::run(function),
        Command::Export(to) => commands::transfer::run(&client()?, to, true).await,
        Command::Import(from) => commands::transfer::run(&client()?, from, false).await,
        Command::Test(test) => commands::test::run(output, test).await,
        Command::Job(job) => commands::job::run(&client()?, output, job).await,
        Command::Certs(certs) => commands::certs::run(certs),
        Command::User(user) => commands::user::run(&client()?, output, user).await,
        Command::Acl(acl) => commands::acl::run(&client()?, output, acl).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "logmill", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end())
        }
    }
}
