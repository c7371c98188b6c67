//! The URL that events are posted to.

use std::{borrow::Cow, str::FromStr};

use hyper::{Uri, header::HeaderValue, http::uri::Authority};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug)]
pub struct Target {
    /// The host and the port, to connect to.
    pub address: String,
    pub host_header: HeaderValue,
    /// The path and the query, with their placeholders.
    template: String,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let rest = url
            .strip_prefix("http://")
            .ok_or("it must start with http://, as the application runs beside the sidecar")?;
        let (host, template) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let bad_host = "it needs a host and perhaps a port, with no login and no placeholder";
        let authority: Authority = host.parse().map_err(|_| bad_host)?;
        let name = authority.host();
        let port = match host.strip_prefix(name) {
            Some("") => Some(80),
            Some(_) => authority.port_u16().filter(|&port| port > 0),
            None => None,
        };
        let port = port.filter(|_| !name.is_empty() && !host.contains('@'));
        let target = Self {
            address: format!("{name}:{}", port.ok_or(bad_host)?),
            host_header: host.parse().map_err(|_| bad_host)?,
            template: format!("/{}", template.strip_prefix('/').unwrap_or(template)),
        };
        let sample = target.fill("a", "a");
        if sample.contains(['{', '}']) {
            return Err("its only placeholders are {type} and {consumer}");
        }
        if sample.contains('#') || sample.parse::<Uri>().is_err() {
            return Err("its path has a character that must be percent-encoded");
        }
        Ok(target)
    }
}

impl Target {
    /// `None` for a type that would lead to another path. Under a wildcard, a publisher chooses it.
    pub fn path(&self, consumer: &str, event_type: &str) -> Option<Uri> {
        // Servers resolve these even when they are percent-encoded, or once they have decoded a slash.
        let mut segments = event_type.split(['/', '\\']);
        let is_relative = segments.any(|segment| matches!(segment, "" | "." | ".."));
        if is_relative && self.template.contains("{type}") {
            return None;
        }
        self.fill(consumer, event_type).try_into().ok()
    }

    /// What a failure shows as its location. The query is left out, as it may hold a key. Dead letters
    /// are grouped by their published type anyway, so under a wildcard this makes no further groups.
    pub fn route(&self, consumer: &str, event_type: &str) -> String {
        let filled = self.path(consumer, event_type);
        let template = self.template.split('?').next().unwrap_or_default();
        format!("POST {}", filled.as_ref().map_or(template, Uri::path))
    }

    fn fill(&self, consumer: &str, event_type: &str) -> String {
        let encode = |text| Cow::from(utf8_percent_encode(text, ENCODED));
        self.template
            .replace("{consumer}", &encode(consumer))
            .replace("{type}", &encode(event_type))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_gives_an_address_and_a_path() {
        for (url, address, path) in [
            ("http://app", "app:80", "/"),
            ("http://[::1]:8000?t={type}", "[::1]:8000", "/?t=a.b"),
            ("http://app:1/{consumer}/{type}", "app:1", "/billing/a.b"),
        ] {
            let target: Target = url.parse().unwrap();
            assert_eq!(target.address, address);
            assert_eq!(target.path("billing", "a.b").unwrap(), path);
        }
    }

    #[test]
    fn a_bad_target_is_refused_with_its_cause() {
        for (url, cause) in [
            ("https://app/", "http://"),
            ("app:8000", "http://"),
            ("http://", "needs a host"),
            ("http://:80/", "needs a host"),
            ("http://app:99999/", "needs a host"),
            ("http://app:secret@app:1/", "no login"),
            ("http://{type}/", "no placeholder"),
            ("http://app/{id}", "only placeholders"),
            ("http://app/a b", "percent-encoded"),
            ("http://app/#a", "percent-encoded"),
        ] {
            let said = url.parse::<Target>().unwrap_err();
            assert!(said.contains(cause), "{url}: {said}");
        }
    }

    #[test]
    fn a_route_has_no_query_and_no_type_that_is_unfit_for_a_path() {
        let target: Target = "http://app/{consumer}/{type}?key=secret".parse().unwrap();
        assert_eq!(target.route("c", "a.b"), "POST /c/a.b");
        assert_eq!(target.route("c", "a?\n"), "POST /c/a%3F%0A");
        assert_eq!(target.route("c", ".."), "POST /{consumer}/{type}");
    }

    #[test]
    fn a_type_stays_within_its_segment() {
        let target: Target = "http://app/events/{type}".parse().unwrap();
        let path = target.path("c", "a/b?c#d {consumer}%\r\n").unwrap();
        assert_eq!(path, "/events/a%2Fb%3Fc%23d%20%7Bconsumer%7D%25%0D%0A");
        for event_type in ["", ".", "..", "a/../../admin", "/a", "..\\a"] {
            assert_eq!(target.path("c", event_type), None, "{event_type}");
        }
    }
}
