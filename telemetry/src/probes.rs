//! Answers the kubelet's probes, and tells nothing else.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

const PORT: u16 = 8081;
/// Any pod can connect. Beyond this many the oldest is closed, so that idle connections can neither
/// use up the descriptors that counting needs nor keep the kubelet waiting.
const MAX_CONNECTIONS: usize = 32;

#[derive(Clone, Default)]
pub struct Probes {
    ready: Arc<AtomicBool>,
}

impl Probes {
    /// It answers from the caller's one thread, so `/livez` goes silent if that is stuck.
    pub async fn serve(address: Option<IpAddr>) -> anyhow::Result<Self> {
        let probes = Self::default();
        let Some(address) = address else { return Ok(probes) };
        let listener = (TcpListener::bind((address, PORT)).await)
            .with_context(|| format!("cannot answer probes on {address}, port {PORT}"))?;
        tokio::spawn(probes.clone().accept(listener));
        Ok(probes)
    }

    /// For good: a later outage of the API server or the Collector is no fault of this pod.
    pub fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    async fn accept(self, listener: TcpListener) {
        let mut open = VecDeque::new();
        loop {
            match listener.accept().await {
                Ok((socket, _)) => open.push_back(tokio::spawn(self.clone().converse(socket))),
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
            if open.len() > MAX_CONNECTIONS {
                open.pop_front().inspect(|oldest| oldest.abort());
                tokio::task::yield_now().await;
            }
        }
    }

    async fn converse(self, socket: TcpStream) {
        let service = service_fn(|request: Request<_>| {
            let mut response = Response::new(String::new());
            *response.status_mut() = match request.uri().path() {
                "/readyz" if !self.ready.load(Ordering::Relaxed) => StatusCode::SERVICE_UNAVAILABLE,
                "/readyz" | "/livez" => StatusCode::OK,
                _ => StatusCode::NOT_FOUND,
            };
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let serving =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        serving.await.ok();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[tokio::test]
    async fn idle_connections_are_closed_and_keep_no_probe_waiting() {
        let (probes, listener) =
            (Probes::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = listener.local_addr().unwrap();
        tokio::spawn(probes.clone().accept(listener));
        let client = move || {
            let connect = || std::net::TcpStream::connect(address).unwrap();
            let mut idle = Vec::from_iter((0..100).map(|_| connect()));
            let status = |path: &str| {
                let (mut socket, mut answer) = (connect(), String::new());
                socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
                socket.read_to_string(&mut answer).unwrap();
                answer[9..12].to_owned()
            };
            assert_eq!(["/livez", "/readyz", "/"].map(status), ["200", "503", "404"]);
            probes.set_ready();
            assert_eq!(status("/readyz"), "200");
            assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
        };
        tokio::task::spawn_blocking(client).await.unwrap();
    }
}
