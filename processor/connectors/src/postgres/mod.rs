//! PostgreSQL. Each transaction moves a partition's position in the database along with its rows, and only if the
//! position and the epoch there are this task's. So a retry or a deposed leader changes nothing.

mod connection;
mod copy;
mod positions;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use logmill_proto::{Error, ErrorKind, Result};
use logmill_runtime::{Courier, Stop};
use tokio_postgres::Client;

pub(crate) use self::connection::Settings;
use self::connection::{Target, explain};
use self::copy::Lines;
use self::positions::{Claim, Standing};
use self::table::Statements;
use crate::Plan;
use crate::options::Secrets;
use crate::rows::{Fate, Parcel, RowDecoder, Shape};

const READ_BYTES: usize = 2 << 20;

/// A transaction that takes longer is given up, and tried again on a new connection.
const TRANSACTION_TIME: Duration = Duration::from_secs(120);

enum Fault {
    /// It may pass.
    Trouble(String),
    Stop(Stop),
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Trouble(explain(&error))
    }
}

impl From<Stop> for Fault {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Stop(error.into())
    }
}

/// Whether a row is at fault: its data, a constraint, a limit of size, or a trigger that raises.
fn blames_a_row(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|code| ["22", "23", "44", "54", "P0"].contains(&&code.code()[..2]))
}

async fn in_time<T>(call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| Err(Fault::Trouble("the database does not answer".to_owned()));
    tokio::time::timeout(TRANSACTION_TIME, call).await.unwrap_or_else(late)
}

pub(crate) async fn prepare(target: Target, shape: &Shape) -> Result<()> {
    let preparing = async {
        let client = target.connect("logmill").await?;
        table::create_or_check(&client, &target, shape).await
    };
    in_time(preparing).await.map_err(|fault| match fault {
        Fault::Trouble(reason) => {
            Error::invalid(reason).with_help("check its url, and the user's rights in that database")
        }
        Fault::Stop(Stop::Failed(failure)) => {
            Error::new(ErrorKind::Conflict, failure.reason).with_help("alter the table, or name another")
        }
        Fault::Stop(Stop::Interrupted(error)) => error,
    })
}

pub(crate) async fn run(
    courier: &mut Courier,
    plan: &Plan,
    target: Target,
    mut decoder: Box<dyn RowDecoder>,
    secrets: &Secrets,
) -> Result<(), Stop> {
    let claim = Claim::new(courier, plan, &target);
    loop {
        match deliver(courier, &claim, &target, &mut *decoder).await {
            Ok(()) => return Ok(()),
            Err(Fault::Stop(stop)) => return Err(stop),
            Err(Fault::Trouble(trouble)) => courier.back_off(&secrets.hide(&trouble), Duration::ZERO).await?,
        }
    }
}

struct Session<'a> {
    client: Client,
    claim: &'a Claim,
    statements: Statements,
    moving: tokio_postgres::Statement,
}

/// On one connection, until the task has finished.
async fn deliver(
    courier: &mut Courier,
    claim: &Claim,
    target: &Target,
    decoder: &mut dyn RowDecoder,
) -> Result<(), Fault> {
    let (shape, logged) = (decoder.shape().clone(), courier.positions());
    let opening = async {
        let client = target.connect(&claim.application_name()).await?;
        let standings = claim.take(&client, &logged).await?;
        let (statements, moving) =
            (Statements::new(&client, target, &shape).await?, claim.prepare_move(&client).await?);
        Ok((Session { client, claim, statements, moving }, standings))
    };
    let (session, mut standings) = courier.watch(in_time(opening)).await??;
    for (partition, standing) in &standings {
        // The last epoch may have delivered records that came while `job finish` chose its end.
        standing.check(*partition, courier.committed(*partition)?, courier.position(*partition))?;
    }
    let next = |courier: &Courier, standings: &BTreeMap<u32, Standing>| {
        Vec::from_iter(standings.iter().map(|(partition, it)| (*partition, it.next.min(courier.position(*partition)))))
    };
    if next(courier, &standings).iter().all(|(at, from)| courier.readable(*at).is_ok_and(|it| it.end <= *from)) {
        courier.note_success().await?;
    }
    while next(courier, &standings).into_iter().any(|(partition, from)| !courier.ends_at(partition, from)) {
        courier.wait(next(courier, &standings)).await?;
        for (&partition, standing) in &mut standings {
            // The database is ahead after a crash, and behind if it was restored from a backup.
            let (logged, end) = (courier.position(partition), courier.readable(partition)?.end);
            let from = logged.min(standing.next);
            let until = if logged == standing.next { end } else { end.min(logged.max(standing.next)) };
            if from >= until {
                continue;
            }
            let mut parcel = Parcel::read(courier, decoder, (partition, from..until), READ_BYTES).await?;
            let lines = Lines::new(&mut parcel, &shape)?;
            if standing.next == from {
                *standing = courier.watch(in_time(session.write(&parcel, &lines, standing))).await??;
            }
            courier.note_success().await?;
            if logged == from {
                for (offset, fate) in parcel.offsets.iter().zip(&mut parcel.rows.fates) {
                    standing.refused.get(offset).into_iter().for_each(|reason| *fate = Fate::Refused(reason.clone()));
                }
                parcel.account(courier)?;
                courier.commit().await?;
                // The commit before this one has been applied, so what it rejected cannot be needed again.
                standing.refused.retain(|offset, _| *offset >= from);
            }
        }
    }
    Ok(())
}

impl Session<'_> {
    /// Returns how the partition stands afterwards.
    async fn write(&self, parcel: &Parcel, lines: &Lines, before: &Standing) -> Result<Standing, Fault> {
        let (partition, rows) = (parcel.stretch.partition, parcel.live());
        let mut after = Standing { next: parcel.stretch.offsets.end, refused: before.refused.clone() };
        let move_to = async |after: &Standing| {
            self.claim.move_to(&self.client, &self.moving, partition, before.next, after).await
        };
        // These go out together, and nothing counts before the COMMIT.
        let (begun, moved, written) = futures::join!(
            self.client.batch_execute("BEGIN"),
            move_to(&after),
            self.statements.apply(&self.client, lines, &rows)
        );
        begun?;
        moved?;
        let committed = match written {
            Ok(()) => self.client.batch_execute("COMMIT").await,
            failed => failed,
        };
        match committed {
            Err(error) if blames_a_row(&error) => {}
            committed => return Ok(committed.map(|()| after)?),
        }

        self.client.batch_execute("ROLLBACK; BEGIN; SET CONSTRAINTS ALL IMMEDIATE").await?;
        let mut parts = vec![&rows[..]];
        while let Some(part) = parts.pop() {
            self.client.batch_execute("SAVEPOINT part").await?;
            match self.statements.apply(&self.client, lines, part).await {
                Ok(()) => self.client.batch_execute("RELEASE part").await?,
                Err(error) if blames_a_row(&error) && !part.is_empty() => {
                    self.client.batch_execute("ROLLBACK TO part; RELEASE part").await?;
                    match part {
                        [row] => after.refuse(parcel.offsets[*row], &explain(&error)),
                        _ => parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2)).into_iter().rev()),
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        move_to(&after).await?;
        Ok(self.client.batch_execute("COMMIT").await.map(|()| after)?)
    }
}
