//! kubectl's own flags. It passes them on to a plugin unread.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use clap_complete::ArgValueCandidates;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::object_name;
use crate::{completion, units};

#[derive(Args, Default)]
#[command(next_help_heading = "As in kubectl")]
pub struct Flags {
    /// The pods' namespace [default: the context's]
    #[arg(long, short, global = true, value_parser = object_name, add = ArgValueCandidates::new(completion::namespaces))]
    pub namespace: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, add = ArgValueCandidates::new(completion::contexts))]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, hide_short_help = true)]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, hide_short_help = true)]
    user: Option<String>,
    /// The address of the API server
    #[arg(long, short, global = true, value_name = "URL", hide_short_help = true)]
    server: Option<String>,
    /// A bearer token for it
    #[arg(long, global = true, hide_short_help = true)]
    token: Option<String>,
    /// The user to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to act as; it can be repeated
    #[arg(long, global = true, value_name = "GROUP", hide_short_help = true)]
    as_group: Vec<String>,
    /// The authority of the API server's certificate
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    certificate_authority: Option<String>,
    /// A certificate to show to it
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    client_certificate: Option<String>,
    /// That certificate's key
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    client_key: Option<String>,
    /// The name that its certificate must have
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// Do not check its certificate
    #[arg(long, global = true, hide_short_help = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// How long to wait for each answer; 0 is for ever
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", hide_short_help = true, value_parser = |it: &str| units::duration(it, 0..=86_400))]
    pub request_timeout: Duration,
}

impl Flags {
    pub fn kubeconfig(&self) -> Result<Kubeconfig> {
        let read = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        read.map_err(|error| anyhow!("{error}"))
    }

    async fn stored_config(&self) -> Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        let mut file = match (self.kubeconfig(), &self.server) {
            (Ok(file), _) => file,
            (Err(error), _) if self.kubeconfig.is_some() || self.context.is_some() => {
                return Err(error);
            }
            (Err(_), Some(server)) => return Ok(Config::new(server.parse()?)),
            (Err(error), None) => return Config::incluster().map_err(|_| error),
        };
        for cluster in file.clusters.iter_mut().filter_map(|it| it.cluster.as_mut()) {
            cluster.server = self.server.clone().or(cluster.server.take());
        }
        Config::from_custom_kubeconfig(file, &options).await.map_err(|error| anyhow!("{error}"))
    }

    pub async fn config(&self) -> Result<Config> {
        let mut config = self.stored_config().await.context("found no cluster")?;
        if let Some(file) = &self.certificate_authority {
            let pems = std::fs::read(file)
                .map_err(anyhow::Error::from)
                .and_then(|it| Ok(pem::parse_many(it)?));
            let pems = pems.with_context(|| format!("cannot read {file}"))?;
            (config.root_cert, config.root_cert_file) =
                (Some(pems.into_iter().map(pem::Pem::into_contents).collect()), None);
        }
        config.accept_invalid_certs =
            self.insecure_skip_tls_verify.unwrap_or(config.accept_invalid_certs);
        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name);
        let user = &mut config.auth_info;
        if self.token.is_some() || self.client_certificate.is_some() {
            // Otherwise the stored user's way to log in could win.
            *user = Default::default();
            user.token = self.token.clone().map(Into::into);
            (user.client_certificate, user.client_key) =
                (self.client_certificate.clone(), self.client_key.clone());
        }
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        Ok(config)
    }
}
