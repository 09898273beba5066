//! Takes requests on the pod's loopback address, which only a port-forward reaches.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::{SinkExt, StreamExt};
use podpmu_crds::session::{Answer, PATIENCE, PORT, Request};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec};

use super::SessionId;

const MAX_SESSIONS: usize = 16;
const MAX_REQUEST_BYTES: usize = 64 << 10;

pub enum Call {
    /// With where to send the answer's line.
    Request(SessionId, Box<Request>, oneshot::Sender<String>),
    Hangup(SessionId),
}

pub async fn serve() -> anyhow::Result<mpsc::Receiver<Call>> {
    let listener = (TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)).await)
        .with_context(|| format!("cannot answer kubectl podpmu on port {PORT}"))?;
    let (calls, receiver) = mpsc::channel(MAX_SESSIONS);
    tokio::spawn(accept(listener, calls));
    Ok(receiver)
}

async fn accept(listener: TcpListener, calls: mpsc::Sender<Call>) {
    let seats = Arc::new(Semaphore::new(MAX_SESSIONS));
    for id in 0.. {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let (seat, calls) = (Arc::clone(&seats).try_acquire_owned(), calls.clone());
        tokio::spawn(async move {
            converse(id, socket, seat.is_ok(), &calls).await;
            calls.send(Call::Hangup(id)).await.ok();
        });
    }
}

async fn converse(
    id: SessionId,
    socket: TcpStream,
    has_seat: bool,
    calls: &mpsc::Sender<Call>,
) -> Option<()> {
    socket.set_nodelay(true).ok();
    let mut lines = Framed::new(socket, LinesCodec::new_with_max_length(MAX_REQUEST_BYTES));
    let refusal = loop {
        let line = timeout(PATIENCE, lines.next()).await.ok()??;
        let request = line
            .map_err(|it| it.to_string())
            .and_then(|it| serde_json::from_str(&it).map_err(|it| it.to_string()));
        let (reply, answer) = oneshot::channel();
        match request {
            _ if !has_seat => {
                break format!("the agent has {MAX_SESSIONS} sessions already. Close one.");
            }
            Ok(request) => calls.send(Call::Request(id, request, reply)).await.ok()?,
            Err(error) => {
                break format!(
                    "the agent, of version {}, does not know this request: {error}",
                    crate::VERSION
                );
            }
        }
        timeout(PATIENCE, lines.send(answer.await.ok()?)).await.ok()?.ok()?;
    };
    lines.send(serde_json::to_string(&Answer::<()>::Err(refusal)).ok()?).await.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_session_ends_with_its_connection_and_what_is_refused_is_told_why() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (calls, mut received)) = (listener.local_addr().unwrap(), mpsc::channel(99));
        tokio::spawn(accept(listener, calls));
        let send = async |line: &str| {
            let mut lines =
                Framed::new(TcpStream::connect(address).await.unwrap(), LinesCodec::new());
            lines.send(line).await.unwrap();
            lines
        };
        for bad in ["GET / HTTP/1.1", &" ".repeat(MAX_REQUEST_BYTES + 1)] {
            assert!(
                send(bad)
                    .await
                    .next()
                    .await
                    .unwrap()
                    .unwrap()
                    .contains("does not know this request")
            );
            assert!(matches!(received.recv().await, Some(Call::Hangup(_))));
        }
        let mut open = Vec::new();
        for _ in 0..MAX_SESSIONS {
            open.push(send(r#""read""#).await);
            let Some(Call::Request(_, _, reply)) = received.recv().await else { panic!() };
            reply.send("answer".into()).unwrap();
            assert_eq!(open.last_mut().unwrap().next().await.unwrap().unwrap(), "answer");
        }
        assert!(send(r#""read""#).await.next().await.unwrap().unwrap().contains("Close one"));
        received.recv().await;
        open.remove(0);
        assert!(matches!(received.recv().await, Some(Call::Hangup(2))));
    }
}
