//! The floor: a server that only receives a message, syncs it and answers. No durable broker can do less.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Duration;

use crate::Outcome;
use crate::counters::Trace;
use crate::process::Process;

/// The sizes of a Kafka produce request with one event, and of its response.
const REQUEST_BYTES: usize = 220;
const RESPONSE_BYTES: usize = 55;

/// The file is written beforehand and reused, since a sync is faster in a file that does not grow.
const FILE_MESSAGES: usize = 20_000;

/// Prints its address, and serves one connection on one thread.
pub fn serve() -> Outcome {
    let (file, listener) = (tempfile::tempfile()?, TcpListener::bind("127.0.0.1:0")?);
    (0..FILE_MESSAGES).try_for_each(|number| store(&file, number, &[0; REQUEST_BYTES]))?;
    file.sync_all()?;
    println!("{}", listener.local_addr()?);
    let ((mut client, _), mut request) = (listener.accept()?, [0; REQUEST_BYTES]);
    client.set_nodelay(true)?;
    for number in 0.. {
        match client.read_exact(&mut request) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            read => read?,
        }
        store(&file, number, &request)?;
        file.sync_data()?;
        client.write_all(&request[..RESPONSE_BYTES])?;
    }
    Ok(())
}

fn store(file: &File, number: usize, message: &[u8]) -> std::io::Result<()> {
    file.write_all_at(message, (number % FILE_MESSAGES * REQUEST_BYTES) as u64)
}

pub struct Floor {
    pub process: Process,
    pub client: Client,
}

pub struct Client(TcpStream);

impl Floor {
    pub fn start(trace: Option<&Trace>) -> Outcome<Self> {
        let mut command = Trace::command(trace, &std::env::current_exe()?);
        let (mut process, mut address) =
            (Process::spawn(command.arg("--floor").stdout(Stdio::piped()))?, String::new());
        BufReader::new(process.0.stdout.take().ok_or("the floor has no stdout")?).read_line(&mut address)?;
        let connection = TcpStream::connect(address.trim())?;
        connection.set_nodelay(true)?;
        Ok(Self { process, client: Client(connection) })
    }
}

impl Client {
    /// Sends one message at a time, each `pause` after the answer to the last.
    pub fn send(&mut self, events: u64, pause: Duration) -> Outcome {
        for number in 0..events {
            let (request, mut response) = ([number as u8; REQUEST_BYTES], [0; RESPONSE_BYTES]);
            std::thread::sleep(pause);
            self.0.write_all(&request)?;
            self.0.read_exact(&mut response)?;
            if !request.starts_with(&response) {
                return Err("the floor has answered another message".into());
            }
        }
        Ok(())
    }
}
