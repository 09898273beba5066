//! The standard `OTEL_EXPORTER_OTLP_*` variables.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

const PREFIX: &str = "OTEL_EXPORTER_OTLP_";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Grpc { "grpc" } else { "http/protobuf" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Metrics,
    Profiles,
}

impl Signal {
    pub fn grpc_method(self) -> &'static str {
        match self {
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
            Self::Profiles => {
                "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export"
            }
        }
    }

    /// Its word in the variables, and its path.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Metrics => ("METRICS", "/v1/metrics"),
            Self::Profiles => ("PROFILES", "/v1development/profiles"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    pub authority: Option<PathBuf>,
    /// The certificate and its key.
    pub client: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug)]
pub struct Settings {
    pub signal: Signal,
    pub protocol: Protocol,
    /// For HTTP, with the path to post to.
    pub url: Uri,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Duration,
    pub tls: TlsFiles,
}

struct Variable {
    name: String,
    value: String,
}

impl Settings {
    pub(super) fn from_environment(signal: Signal) -> Result<Self> {
        Self::parse(signal, |name| std::env::var(name).ok())
    }

    fn parse(signal: Signal, environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let (word, signals_path) = signal.names();
        let exactly = |name: String| {
            let value = environment(&name)?.trim().to_owned();
            (!value.is_empty()).then_some(Variable { name, value })
        };
        let get = |name: &str| {
            exactly(format!("{PREFIX}{word}_{name}")).or_else(|| exactly(format!("{PREFIX}{name}")))
        };
        let path = |name| get(name).map(|it| PathBuf::from(it.value));

        let asked = choose(
            get("PROTOCOL"),
            &[("grpc", Protocol::Grpc), ("http/protobuf", Protocol::Http)],
        )?;
        let insecure = choose(get("INSECURE"), &[("true", true), ("false", false)])?;
        let endpoint = get("ENDPOINT").unwrap_or_else(|| {
            let port = if asked == Some(Protocol::Grpc) { 4317 } else { 4318 };
            Variable {
                name: format!("{PREFIX}ENDPOINT"),
                value: format!("http://localhost:{port}"),
            }
        });
        let mut url = parse_url(&endpoint.value, insecure)
            .with_context(|| format!("{} is not usable", endpoint.name))?;
        let protocol = asked.unwrap_or(if url.port_u16() == Some(4317) {
            Protocol::Grpc
        } else {
            Protocol::Http
        });
        if protocol == Protocol::Http && !endpoint.name.contains(word) {
            url = with_path(url, signals_path)?;
        }
        let timeout = get("TIMEOUT").map(|it| match it.value.parse::<u32>() {
            // Zero means no limit, but a request that hangs for good would end the export.
            Ok(0) => Ok(Duration::from_secs(3600)),
            Ok(millis) => Ok(Duration::from_millis(millis.into())),
            Err(_) => Err(anyhow!(
                "{} is {:?}. Give a number of milliseconds, such as 10000.",
                it.name,
                it.value
            )),
        });
        let (certificate, key) = (path("CLIENT_CERTIFICATE"), path("CLIENT_KEY"));
        ensure!(
            certificate.is_some() == key.is_some(),
            "set both {PREFIX}CLIENT_CERTIFICATE and {PREFIX}CLIENT_KEY, or neither"
        );
        let tls = TlsFiles { authority: path("CERTIFICATE"), client: certificate.zip(key) };
        Ok(Self {
            signal,
            protocol,
            url,
            headers: get("HEADERS").map(|it| parse_headers(&it)).transpose()?.unwrap_or_default(),
            gzip: choose(get("COMPRESSION"), &[("gzip", true), ("none", false)])?.unwrap_or(false),
            timeout: timeout.transpose()?.unwrap_or(Duration::from_secs(10)),
            tls,
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// Where data goes, for messages. Tenants read those, and a path or a query can hold a secret.
    pub fn destination(&self) -> String {
        let (scheme, host) = (self.url.scheme_str(), self.url.authority().map(|it| it.as_str()));
        format!("{}://{} ({})", scheme.unwrap_or_default(), host.unwrap_or_default(), self.protocol)
    }
}

fn choose<T: Copy>(variable: Option<Variable>, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(Variable { name, value }) = variable else { return Ok(None) };
    match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&value)) {
        Some((_, choice)) => Ok(Some(*choice)),
        None => bail!(
            "{name} is {value:?}. Use {}.",
            Vec::from_iter(choices.iter().map(|it| it.0)).join(" or ")
        ),
    }
}

fn parse_url(text: &str, insecure: Option<bool>) -> Result<Uri> {
    const EXAMPLE: &str = "Write it as http://collector:4317, with https:// for TLS, and an IPv6 address in brackets.";
    let authority =
        text.rsplit("://").next().unwrap_or_default().split('/').next().unwrap_or_default();
    ensure!(!authority.contains('@'), "it holds a user name. Put credentials in {PREFIX}HEADERS.");
    let full = match insecure {
        _ if text.contains("://") => text.to_owned(),
        Some(insecure) => format!("{}://{text}", if insecure { "http" } else { "https" }),
        None => bail!("{text:?} does not say whether to use TLS. {EXAMPLE}"),
    };
    let is_sound = |url: &Uri| {
        let port = url.authority().and_then(|it| it.as_str().strip_prefix(it.host()));
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty() && !host.contains('$'))
            && (port == Some("") || url.port_u16().is_some())
    };
    full.parse()
        .ok()
        .filter(is_sound)
        .ok_or_else(|| anyhow!("{text:?} is not an HTTP URL. {EXAMPLE}"))
}

fn with_path(url: Uri, path: &str) -> Result<Uri> {
    // People often give the whole path here, and no Collector serves it twice over.
    let base = url.path().trim_end_matches('/').trim_end_matches("/v1/metrics");
    let path =
        format!("{base}{path}{}", url.query().map_or(String::new(), |query| format!("?{query}")));
    let mut parts = url.into_parts();
    parts.path_and_query = Some(path.parse()?);
    Ok(Uri::from_parts(parts)?)
}

/// The values are secrets, so an error names only the position.
fn parse_headers(variable: &Variable) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (index, entry) in variable.value.split(',').filter(|it| !it.trim().is_empty()).enumerate() {
        let header = entry.split_once('=').and_then(|(name, value)| {
            let value: Vec<u8> = percent_encoding::percent_decode_str(value.trim()).collect();
            Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
        });
        let Some((name, mut value)) = header else {
            bail!(
                "entry {} of {} is not a header. Write name=value, with commas between entries.",
                index + 1,
                variable.name
            );
        };
        value.set_sensitive(true);
        headers.try_append(name, value)?;
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::parse(Signal::Metrics, |name| {
            variables.iter().find(|it| name == format!("{PREFIX}{}", it.0)).map(|it| it.1.into())
        })
    }

    #[test]
    fn endpoints_follow_the_specification() {
        for (variables, expected) in [
            (&[][..], "http://localhost:4318/v1/metrics (http/protobuf)"),
            (&[("PROTOCOL", "GRPC")], "http://localhost:4317/ (grpc)"),
            (&[("ENDPOINT", " http://c:4317\n")], "http://c:4317/ (grpc)"),
            (
                &[("ENDPOINT", "https://c/otlp/?key=secret")],
                "https://c/otlp/v1/metrics?key=secret (http/protobuf)",
            ),
            (
                &[("ENDPOINT", "http://[::1]:4318/v1/metrics")],
                "http://[::1]:4318/v1/metrics (http/protobuf)",
            ),
            (
                &[("ENDPOINT", "http://a"), ("METRICS_ENDPOINT", "http://b/m")],
                "http://b/m (http/protobuf)",
            ),
            (&[("ENDPOINT", "c:4317"), ("INSECURE", "false")], "https://c:4317/ (grpc)"),
        ] {
            let Settings { url, protocol, .. } = parse(variables).unwrap();
            assert_eq!(format!("{url} ({protocol})"), expected);
        }
    }

    #[test]
    fn profiles_have_their_own_path_and_variables() {
        let url = |own: &str| {
            let variables = [("ENDPOINT", "http://a/v1/metrics"), (own, "http://b/own")];
            let get = |name: &str| {
                variables
                    .iter()
                    .find(|it| name == format!("{PREFIX}{}", it.0))
                    .map(|it| it.1.into())
            };
            Settings::parse(Signal::Profiles, get).unwrap().url.to_string()
        };
        assert_eq!(
            [url("METRICS_ENDPOINT"), url("PROFILES_ENDPOINT")],
            ["http://a/v1development/profiles", "http://b/own"]
        );
    }

    #[test]
    fn messages_name_only_the_host() {
        let settings = parse(&[("ENDPOINT", "https://c:444/secret?key=secret")]).unwrap();
        assert_eq!(settings.destination(), "https://c:444 (http/protobuf)");
    }

    #[test]
    fn headers_are_trimmed_and_decoded() {
        let headers =
            parse(&[("HEADERS", "Authorization = Basic%20YQ== , x-org=1,\n")]).unwrap().headers;
        assert_eq!(
            (headers["authorization"].as_bytes(), headers["x-org"].as_bytes()),
            (&b"Basic YQ=="[..], &b"1"[..])
        );
    }

    #[test]
    fn a_bad_value_is_named_and_a_secret_is_not() {
        for (name, value, expected) in [
            ("ENDPOINT", "collector:4317", "whether to use TLS"),
            ("ENDPOINT", "grpc://collector:4317", "not an HTTP URL"),
            ("ENDPOINT", "http://collector:99999", "not an HTTP URL"),
            ("ENDPOINT", "http://fd00::1:4317", "in brackets"),
            ("ENDPOINT", "http://$(HOST_IP):4317", "not an HTTP URL"),
            ("ENDPOINT", "https://me:secret@collector", "holds a user name"),
            ("PROTOCOL", "http/json", "Use grpc or http/protobuf"),
            ("COMPRESSION", "zstd", "Use gzip or none"),
            ("TIMEOUT", "10s", "milliseconds"),
            ("HEADERS", "a=b,Authorization: secret", "entry 2"),
            ("HEADERS", "a=secret%0D%0Ab: c", "entry 1"),
            ("CLIENT_KEY", "key.pem", "or neither"),
        ] {
            let error = format!("{:#}", parse(&[(name, value)]).unwrap_err());
            assert!(
                error.contains(expected) && error.contains(name) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
