//! Opens connections to the Collector.

use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::BoxFuture;
use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower::{BoxError, Service};

use super::settings::{Protocol, Settings, TlsFiles};

/// It reads the certificates for each connection, so a rotated Secret needs no restart.
#[derive(Clone)]
pub struct Connector {
    tcp: HttpConnector,
    tls: Option<TlsFiles>,
    protocol: Protocol,
}

impl Connector {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(settings.timeout));
        // Without this, a connection to a Collector whose node has died lasts a quarter of an hour.
        tcp.set_tcp_user_timeout(Some(settings.timeout.max(Duration::from_secs(20))));
        let connector = Self {
            tcp,
            tls: settings.uses_tls().then(|| settings.tls.clone()),
            protocol: settings.protocol,
        };
        connector.tls.as_ref().map(|files| connector.tls_config(files)).transpose()?;
        Ok(connector)
    }

    fn tls_config(&self, files: &TlsFiles) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &files.authority {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        ensure!(
            !roots.is_empty(),
            "no certificate authority is trusted. Set OTEL_EXPORTER_OTLP_CERTIFICATE."
        );
        #[expect(deprecated, reason = "kube uses ring too, and a second provider doubles the code")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match &files.client {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .with_context(|| format!("cannot read a PEM key from {key:?}"))?;
                builder
                    .with_client_auth_cert(certificates(certificate)?, key)
                    .context("the client certificate and key are not usable")?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols =
            vec![if self.protocol == Protocol::Grpc { "h2" } else { "http/1.1" }.into()];
        Ok(config)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = read.with_context(|| format!("cannot read certificates from {path:?}"))?;
    ensure!(!certificates.is_empty(), "{path:?} holds no certificate. It must be in PEM form.");
    Ok(certificates)
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<TokioIo<TcpStream>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let mut this = self.clone();
        Box::pin(async move {
            let Some(files) = &this.tls else {
                return Ok(MaybeHttpsStream::Http(this.tcp.call(url).await?));
            };
            let config = Arc::new(this.tls_config(files)?);
            // gRPC waits for a pending connection, so a stalled handshake must end by itself.
            let connecting = HttpsConnector::from((this.tcp, config)).call(url);
            tokio::time::timeout(Duration::from_secs(20), connecting).await?
        })
    }
}
