//! One HTTP request, and whether it is worth making again.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use ureq::http::{StatusCode, Uri, header};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A longer `Retry-After` would hold up the alerts behind this one for too long.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct HttpPost {
    pub url: String,
    pub content_type: &'static str,
    pub body: String,
}

impl HttpPost {
    pub fn text(url: String, body: String) -> Self {
        Self { url, content_type: "text/plain; charset=utf-8", body }
    }
}

/// No message quotes the URL, as some of `ureq`'s would.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("the server answered {status}")]
    Busy { status: StatusCode, retry_after: Duration },
    #[error("the server answered {0}")]
    Refused(StatusCode),
    #[error("the server answered {0}; redirects are not followed, so give the final URL")]
    Redirected(StatusCode),
    #[error("no answer within {} s", TIMEOUT.as_secs())]
    Timeout,
    #[error("the connection failed: {0}")]
    Connection(io::ErrorKind),
    #[error("the server's name cannot be resolved")]
    UnknownHost,
    #[error("TLS failed; does this system trust the server's certificate?")]
    Tls,
    #[error("the URL is not valid")]
    BadUrl,
    #[error("the proxy in the environment is not a valid http, https or socks URL")]
    BadProxy,
    #[error("the server or proxy gave no usable answer")]
    Unusable,
}

impl HttpError {
    /// The least wait before another try; `None` if this request was refused for what it is.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Busy { retry_after, .. } => Some(*retry_after),
            Self::Timeout | Self::Connection(_) | Self::UnknownHost | Self::Unusable => {
                Some(Duration::ZERO)
            }
            Self::Refused(_) | Self::Redirected(_) | Self::Tls | Self::BadUrl | Self::BadProxy => {
                None
            }
        }
    }
}

impl From<ureq::Error> for HttpError {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::Timeout,
            ureq::Error::HostNotFound => Self::UnknownHost,
            ureq::Error::Tls(_) | ureq::Error::Rustls(_) => Self::Tls,
            // How rustls reports a handshake that it refused.
            ureq::Error::Io(error) if error.kind() == io::ErrorKind::InvalidData => Self::Tls,
            ureq::Error::Io(error) => Self::Connection(error.kind()),
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => Self::BadUrl,
            _ => Self::Unusable,
        }
    }
}

#[derive(Default)]
pub struct HttpClient(OnceLock<Agent>);

impl HttpClient {
    pub fn send(&self, post: &HttpPost) -> Result<(), HttpError> {
        let proxy = proxy_for(&post.url.parse().map_err(|_| HttpError::BadUrl)?)?;
        let request = self.0.get_or_init(agent).post(&post.url).config().proxy(proxy).build();
        let response = request.content_type(post.content_type).send(&post.body)?;
        let status = response.status();
        match status.as_u16() {
            200..300 => Ok(()),
            300..400 => Err(HttpError::Redirected(status)),
            408 | 429 | 500.. => {
                let asked = response.headers().get(header::RETRY_AFTER);
                let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok());
                let asked = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                let retry_after = asked.unwrap_or_default().min(LONGEST_RETRY_AFTER);
                Err(HttpError::Busy { status, retry_after })
            }
            _ => Err(HttpError::Refused(status)),
        }
    }
}

/// By curl's rules. `ureq` would take the first proxy that is set, whatever its scheme is for.
fn proxy_for(url: &Uri) -> Result<Option<Proxy>, HttpError> {
    let variable = |prefix: &str| {
        let names = [format!("{prefix}_proxy"), format!("{prefix}_proxy").to_ascii_uppercase()];
        names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    };
    let Some(proxy) = url.scheme_str().and_then(variable).or_else(|| variable("all")) else {
        return Ok(None);
    };
    // The matcher only judges `NO_PROXY`: it would go direct if it could not read the real proxy.
    let matcher = Matcher::builder().all("http://proxy").no(variable("no").unwrap_or_default());
    let proxied = matcher.build_lossy().intercept(url);
    proxied.map(|_| Proxy::new(&proxy).map_err(|_| HttpError::BadProxy)).transpose()
}

fn agent() -> Agent {
    #[expect(deprecated, reason = "the other provider is far larger, and slow to build")]
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .root_certs(trusted_roots());
    let config = Agent::config_builder()
        .user_agent(concat!("taskpool/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build())
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        // Following one turns the POST into a GET, which "succeeds" without the message.
        .max_redirects(0)
        // Alerts are rare, and a kept connection would be stale by the next.
        .max_idle_connections(0);
    config.build().new_agent()
}

/// The system's, which may hold a private authority, or built-in ones in an image that has none.
fn trusted_roots() -> RootCerts {
    match &rustls_native_certs::load_native_certs().certs[..] {
        [] => RootCerts::WebPki,
        system => system.iter().map(|it| Certificate::from_der(it).to_owned()).into(),
    }
}
