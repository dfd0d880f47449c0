//! The rehearsal's one way out: a loopback port of its namespace that leads to the API server, or to its proxy.

use std::{
    fs::File,
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use nix::sched::{CloneFlags, setns};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Relay {
    pub address: SocketAddr,
    connected: Arc<AtomicBool>,
    failed: Arc<AtomicBool>,
}

impl Relay {
    /// Listens in the caller's network namespace, and connects from `node`'s.
    pub fn start(node: File, server: Vec<SocketAddr>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self { address: listener.local_addr()?, connected: Arc::default(), failed: Arc::default() };
        let (connected, failed) = (relay.connected.clone(), relay.failed.clone());
        let serve = move || -> io::Result<()> {
            setns(node, CloneFlags::CLONE_NEWNET)?;
            loop {
                let (inside, _) = listener.accept()?;
                let outside = server.iter().find_map(|it| TcpStream::connect_timeout(it, CONNECT_TIMEOUT).ok());
                let outside = outside.ok_or(io::ErrorKind::HostUnreachable)?;
                connected.store(true, Relaxed);
                pipe(inside.try_clone()?, outside.try_clone()?)?;
                pipe(outside, inside)?;
            }
        };
        thread::Builder::new().spawn(move || failed.store(serve().is_err(), Relaxed))?;
        Ok(relay)
    }

    pub fn was_used(&self) -> bool {
        self.connected.load(Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    })?;
    Ok(())
}
