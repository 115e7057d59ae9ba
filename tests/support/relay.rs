//! Stands between a sink and its destination, and stops a connection at an exact point of its protocol.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::DEADLINE;

#[derive(Clone, Copy, Debug)]
pub enum Moment {
    /// The destination has yet to get the message with this text.
    Before(&'static str),
    /// It has answered that message, and the sink has yet to hear.
    After(&'static str),
}

/// Is sent the means to let the connection go on.
type Catcher = Sender<Sender<()>>;
type Trap = Arc<Mutex<Option<(Moment, Catcher)>>>;

/// How long so many bytes take to reach the destination.
type Delay = fn(usize) -> Duration;

pub struct Relay {
    pub address: String,
    trap: Trap,
    is_over: Arc<AtomicBool>,
}

pub struct Armed(Receiver<Sender<()>>);

/// A connection that stands still. To drop this cuts it.
pub struct Caught(Sender<()>);

impl Armed {
    pub fn caught(self) -> Caught {
        Caught(self.0.recv_timeout(DEADLINE).expect("the sink reaches that point"))
    }
}

impl Caught {
    pub fn let_go(self) {
        self.0.send(()).unwrap();
    }
}

/// Returns whether to go on.
fn hold(catcher: &Catcher) -> bool {
    let (release, released) = channel();
    catcher.send(release).is_ok() && released.recv().is_ok()
}

fn pump(mut from: TcpStream, mut to: TcpStream, mut passes: impl FnMut(&[u8]) -> bool + Send + 'static) {
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && passes(&buffer[..length])
            && to.write_all(&buffer[..length]).is_ok()
        {}
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}

fn connect(client: TcpStream, server: TcpStream, trap: Trap, delay: Delay) {
    [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let (at_answer, answers) = channel();
    pump(server.try_clone().unwrap(), client.try_clone().unwrap(), move |_| {
        answers.try_recv().map_or(true, |it| hold(&it))
    });
    pump(client, server, move |bytes| {
        thread::sleep(delay(bytes.len()));
        let is_due = |(Moment::Before(text) | Moment::After(text), _): &mut (Moment, _)| {
            bytes.windows(text.len()).any(|window| window == text.as_bytes())
        };
        let sprung = trap.lock().unwrap().take_if(is_due);
        match sprung {
            Some((Moment::Before(_), catcher)) => hold(&catcher),
            Some((Moment::After(_), catcher)) => at_answer.send(catcher).is_ok(),
            None => true,
        }
    });
}

impl Relay {
    pub fn to(destination: &str) -> Self {
        Self::slowed(destination, |_| Duration::ZERO)
    }

    pub fn slowed(destination: &str, delay: Delay) -> Self {
        let (listener, destination) = (TcpListener::bind("127.0.0.1:0").unwrap(), destination.to_owned());
        let relay = Self {
            address: listener.local_addr().unwrap().to_string(),
            trap: Trap::default(),
            is_over: Arc::default(),
        };
        let (trap, is_over) = (relay.trap.clone(), relay.is_over.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !is_over.load(Ordering::SeqCst)) {
                TcpStream::connect(&destination)
                    .into_iter()
                    .for_each(|server| connect(client.try_clone().unwrap(), server, trap.clone(), delay));
            }
        });
        relay
    }

    /// The next connection to come to that moment stops there.
    pub fn arm(&self, moment: Moment) -> Armed {
        let (catcher, caught) = channel();
        *self.trap.lock().unwrap() = Some((moment, catcher));
        Armed(caught)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}
