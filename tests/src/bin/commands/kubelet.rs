//! Stands in for the one thing that the commands need of a kubelet: it forwards a port.

use std::path::Path;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use podpmu_crds::session::PORT;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

pub async fn serve(listener: TcpListener, keys: &Path) {
    let certificate = CertificateDer::from_pem_file(keys.join("server.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(keys.join("server.key")).unwrap();
    #[expect(deprecated, reason = "the one provider that is built in will do")]
    let config = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    let tls = TlsAcceptor::from(Arc::new(config.unwrap()));
    while let Ok((socket, _)) = listener.accept().await {
        tokio::spawn(forward(socket, tls.clone()));
    }
}

/// Each message starts with its channel: 0 for data, and 1 for errors. Each channel first gives its port.
async fn forward(socket: TcpStream, tls: TlsAcceptor) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    let agree = |_: &Request, mut response: Response| {
        response
            .headers_mut()
            .insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let mut client = tokio_tungstenite::accept_hdr_async(tls.accept(socket).await?, agree).await?;
    for channel in [0, 1] {
        client.send(Message::binary([&[channel][..], &PORT.to_le_bytes()].concat())).await?;
    }
    let (mut agent, mut buffer) =
        (TcpStream::connect(("127.0.0.1", PORT)).await?, vec![0; 32 << 10]);
    loop {
        tokio::select! {
            message = client.next() => match message.transpose()? {
                Some(Message::Binary(bytes)) => agent.write_all(&bytes[1..]).await?,
                _ => return Ok(()),
            },
            length = agent.read(&mut buffer[1..]) => match length? {
                0 => return Ok(()),
                length => client.send(Message::binary(buffer[..=length].to_vec())).await?,
            },
        }
    }
}
