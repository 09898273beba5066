//! kubectl's own flags. It passes them on to a plugin unread.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use clap_complete::ArgValueCandidates;
use kube::Config;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};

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
    /// Absent if there is no such file anywhere. As kubectl does, it skips those that are missing from a list.
    pub fn kubeconfig(&self) -> Result<Option<Kubeconfig>> {
        let listed = std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty());
        let mut files = match listed {
            Some(list) => Vec::from_iter(std::env::split_paths(&list)),
            None => Vec::from_iter(std::env::home_dir().map(|it| it.join(".kube/config"))),
        };
        files.retain(|it| it.exists());
        let files = self.kubeconfig.clone().map_or(files, |it| vec![it]);
        let read = files.iter().map(Kubeconfig::read_from).reduce(|all, next| all?.merge(next?));
        read.transpose().map_err(|error| anyhow!("{error}"))
    }

    async fn stored_config(&self) -> Result<Config> {
        let (context, cluster, user) =
            (self.context.clone(), self.cluster.clone(), self.user.clone());
        let Some(mut file) = self.kubeconfig()? else {
            ensure!(
                context.or(cluster).or(user).is_none(),
                "there is no kubeconfig to choose from"
            );
            return match &self.server {
                Some(server) => Ok(Config::new(server.parse()?)),
                None => Config::incluster().map_err(|_| {
                    anyhow!("there is no kubeconfig. Set KUBECONFIG, or give --kubeconfig.")
                }),
            };
        };
        if let Some(user) = &user {
            ensure!(
                file.auth_infos.iter().any(|it| it.name == *user),
                "the kubeconfig has no user {user}"
            );
        }
        for cluster in file.clusters.iter_mut().filter_map(|it| it.cluster.as_mut()) {
            cluster.server = self.server.clone().or(cluster.server.take());
        }
        Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, cluster, user })
            .await
            .map_err(|error| anyhow!("{error}"))
    }

    pub async fn config(&self) -> Result<Config> {
        let mut config = self.stored_config().await.context("found no cluster")?;
        if let Some(file) = &self.certificate_authority {
            let pems = std::fs::read(file)
                .map_err(anyhow::Error::from)
                .and_then(|it| Ok(pem::parse_many(it)?));
            let pems = pems.with_context(|| format!("cannot read {file}"))?;
            config.root_cert = Some(pems.into_iter().map(pem::Pem::into_contents).collect());
            (config.root_cert_file, config.accept_invalid_certs) = (None, false);
        }
        config.accept_invalid_certs =
            self.insecure_skip_tls_verify.unwrap_or(config.accept_invalid_certs);
        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name);
        config.auth_info =
            self.user(config.auth_info, config.cluster_url.scheme_str() == Some("https"));
        Ok(config)
    }

    fn user(&self, stored: AuthInfo, has_tls: bool) -> AuthInfo {
        // kubectl sends no credentials in the clear, and kube would.
        let mut user = if has_tls { stored.clone() } else { AuthInfo::default() };
        if let Some(token) = self.token.clone().filter(|_| has_tls) {
            (user.token, user.token_file, user.exec, user.auth_provider) =
                (Some(token.into()), None, None, None);
            (user.username, user.password) = (None, None);
        }
        if self.client_certificate.is_some() {
            (user.client_certificate, user.client_certificate_data) =
                (self.client_certificate.clone(), None);
        }
        if self.client_key.is_some() {
            (user.client_key, user.client_key_data) = (self.client_key.clone(), None);
        }
        user.impersonate = self.as_user.clone().or(stored.impersonate);
        user.impersonate_groups =
            Some(self.as_group.clone()).filter(|it| !it.is_empty()).or(stored.impersonate_groups);
        user
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    const STORED: &str = "
        current-context: c
        contexts: [{name: c, context: {cluster: k, user: u}}]
        clusters: [{name: k, cluster: {server: 'https://k.invalid', insecure-skip-tls-verify: true}}]
        users: [{name: u, user: {token: secret, as: viewer, client-certificate: /a.crt, client-key: /a.key}}]";

    async fn config(flags: &str) -> Result<Config> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, STORED)?;
        let words = ["podpmu", "doctor", "--kubeconfig", file.path().to_str().unwrap()];
        crate::Cli::parse_from(words.into_iter().chain(flags.split(' '))).flags.config().await
    }

    #[tokio::test]
    async fn a_flag_changes_only_its_own_part_and_no_secret_goes_in_the_clear() {
        let plain = config("--server http://k.invalid --token other").await.unwrap().auth_info;
        assert!(plain.token.is_none() && plain.client_key.is_none());
        let user = config("--token other --client-key /b.key").await.unwrap().auth_info;
        assert_eq!(
            [user.impersonate, user.client_certificate, user.client_key].map(Option::unwrap),
            ["viewer", "/a.crt", "/b.key"]
        );
        assert!(config("-n a").await.unwrap().accept_invalid_certs);
        assert!(!config("--certificate-authority /dev/null").await.unwrap().accept_invalid_certs);
        assert!(format!("{:#}", config("--user typo").await.unwrap_err()).contains("no user typo"));
    }
}
