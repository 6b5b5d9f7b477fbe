//! The OpenAI-compatible server, on a thread of its own.

mod access;
mod catalog;
mod chat;
mod completions;
mod connection;
mod error;
mod fields;
mod form;
mod generation;
mod http;
mod job;
mod messages;
mod routes;
mod speak;
mod speech_models;
mod transcript;
mod transcriptions;
mod wire;

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use config::Config;
use hub::Hub;
use parking_lot::Mutex;
use protocol::{FaultPlan, ModelSpec};
use tokio::sync::watch;

use self::{
    catalog::{Catalog, Offer},
    error::ApiError,
};
use crate::{Switchboard, key_in};

/// It has no `Debug`, since it holds the key.
pub struct Options {
    pub address: SocketAddr,
    /// What clients must send as their bearer token. Only loopback can do without.
    pub key: Option<String>,
    /// The defaults for what a request leaves out.
    pub config: Config,
    pub hub: Hub,
    pub faults: FaultPlan,
}

impl Options {
    /// The address and the key that `config` names.
    pub fn new(config: &Config, hub: Hub) -> Self {
        Self {
            address: config.server_address(),
            key: key_in(&config.server_key_variable()),
            config: config.clone(),
            hub,
            faults: FaultPlan::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("other machines could reach {address}, so it needs an API key: set {variable}")]
    NeedsKey { address: SocketAddr, variable: String },
    #[error("port {0} is in use: choose another with server.port or --port")]
    PortInUse(u16),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
}

/// Dropping it frees the port, and ends the requests under way with an error.
pub struct Server {
    address: SocketAddr,
    service: Arc<Service>,
    /// Disconnects once the port is free.
    listening: mpsc::Receiver<()>,
    thread: Option<JoinHandle<()>>,
}

/// What every request has access to.
struct Service {
    board: Switchboard,
    catalog: Catalog,
    key: Option<String>,
    faults: Mutex<FaultPlan>,
    recordings: transcriptions::Room,
    stopping: watch::Sender<bool>,
}

impl Server {
    /// Serves whichever model the board's owner has loaded, and no other.
    pub fn share(board: &Switchboard, options: Options) -> Result<Self, StartError> {
        Self::start(board, options, Offer::Shared)
    }

    /// Serves every model on disk, and `default` to a request that names none.
    pub fn open(
        board: &Switchboard,
        options: Options,
        default: Option<ModelSpec>,
    ) -> Result<Self, StartError> {
        Self::start(board, options, Offer::OnDisk { default })
    }

    fn start(board: &Switchboard, options: Options, offer: Offer) -> Result<Self, StartError> {
        let Options { address, key, config, hub, faults } = options;
        if key.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(StartError::NeedsKey { address, variable: config.server_key_variable() });
        }
        let service = Service {
            board: board.clone(),
            catalog: Catalog::new(config, hub, offer),
            key,
            faults: Mutex::new(faults),
            recordings: transcriptions::Room::default(),
            stopping: watch::Sender::new(false),
        };
        Self::listen(address, Arc::new(service)).map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => StartError::PortInUse(address.port()),
            _ => StartError::Listen { address, cause },
        })
    }

    fn listen(address: SocketAddr, service: Arc<Service>) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let (started, listening) = mpsc::channel();
        let (failed, failure) = mpsc::channel();
        let serving = service.clone();
        // The runtime is made there, since the caller may be inside one of its own.
        let serve = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let outcome = runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener)?;
                let _ = started.send(());
                connection::serve(listener, serving, || drop(started)).await;
                Ok(())
            });
            runtime.shutdown_background();
            outcome
        };
        let thread = thread::Builder::new().name("server".into()).spawn(move || {
            let _ = serve().map_err(|error: io::Error| failed.send(error));
        })?;
        if listening.recv().is_err() {
            return Err(failure.recv().unwrap_or_else(io::Error::other));
        }
        tracing::info!(%address, "server started");
        Ok(Self { address, service, listening, thread: Some(thread) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL for a client.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// How many requests are waiting or running.
    pub fn active(&self) -> usize {
        self.service.board.guests()
    }

    /// Takes new defaults and model folders. The address and the key stay.
    pub fn follow(&self, config: &Config) {
        self.service.catalog.follow(config);
    }

    /// Like dropping it, but also waits up to a second for clients to be told.
    pub fn stop(mut self) {
        let thread = self.thread.take();
        drop(self);
        let _ = thread.map(JoinHandle::join);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.service.stopping.send_replace(true);
        let _ = self.listening.recv();
        tracing::info!("server stopped");
    }
}

impl Service {
    /// Runs work that reads the disk, or takes long, beside the server's thread.
    async fn aside<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let service = self.clone();
        tokio::task::spawn_blocking(move || work(&service)).await.map_err(ApiError::internal)?
    }

    async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|&stopping| stopping).await;
    }
}
