//! Accepts connections, and keeps any one of them from holding the server up.

use std::{
    convert::Infallible,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use hyper::{StatusCode, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Sleep, sleep, timeout},
};

use super::{Service, error::ApiError, http::PATIENCE, routes};

/// Below the 256 files that macOS lets a process open.
const MOST_CONNECTIONS: usize = 192;
/// How long a connection that is being closed may take over it.
const FAREWELL: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until the service stops, and calls `port_freed` before it waits for the last clients.
pub async fn serve(listener: TcpListener, service: Arc<Service>, port_freed: impl FnOnce()) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = service.stopped() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                let is_welcome = connections.len() < MOST_CONNECTIONS;
                connections.spawn(converse(stream, service.clone(), is_welcome));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    port_freed();
    let _ = timeout(FAREWELL, async { while connections.join_next().await.is_some() {} }).await;
}

async fn converse(mut stream: TcpStream, service: Arc<Service>, is_welcome: bool) {
    // Without it a token would wait for the one before to be acknowledged.
    let _ = stream.set_nodelay(true);
    let answer = service_fn(|request| {
        let service = service.clone();
        async move {
            if !is_welcome {
                let message = format!("The server has {MOST_CONNECTIONS} connections already.");
                let status = StatusCode::SERVICE_UNAVAILABLE;
                return Ok(ApiError::new(status, "too_many_connections", message).response());
            }
            Ok::<_, Infallible>(routes::answer(service, request).await)
        }
    });
    let is_stopping = {
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(if is_welcome { PATIENCE } else { FAREWELL })
                .keep_alive(is_welcome)
                .serve_connection(TokioIo::new(Impatient::new(&mut stream, PATIENCE)), answer)
        );
        tokio::select! {
            _ = &mut connection => false,
            () = service.stopped() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
                true
            }
        }
    };
    // Closing with a refused body unread would reset the connection, and lose the refusal.
    if !is_stopping {
        let _ = timeout(FAREWELL, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    }
}

/// Fails a write that the peer has left no room for in a long time.
struct Impatient<S> {
    stream: S,
    patience: Duration,
    blocked: Option<Pin<Box<Sleep>>>,
}

impl<S> Impatient<S> {
    fn new(stream: S, patience: Duration) -> Self {
        Self { stream, patience, blocked: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Impatient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Impatient<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(context, bytes) {
            self.blocked = None;
            return Poll::Ready(written);
        }
        let patience = self.patience;
        ready!(
            self.blocked.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(context)
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_peer_that_never_reads_is_given_up() {
        let (ours, _theirs) = tokio::io::duplex(4);
        let mut stream = Impatient::new(ours, Duration::from_millis(10));
        stream.write_all(b"fits").await.unwrap();
        assert_eq!(stream.write_all(b"more").await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
