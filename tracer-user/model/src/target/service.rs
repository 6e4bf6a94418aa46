//! A target of the form `svc/NAMESPACE/NAME[:PORT]`.

use anyhow::{Result, bail, ensure};

use crate::quoted::quoted_list;
use crate::{Protocol, ServicePort};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName {
    /// `namespace/name`.
    pub service: String,
    /// A number, or a port's name.
    port: Option<String>,
}

impl ServiceName {
    /// None if the target has another form. As with kubectl, a name alone is in the namespace `default`.
    pub(super) fn parse(text: &str) -> Result<Option<Self>> {
        let text = text.to_ascii_lowercase();
        let Some(("svc" | "service" | "services", rest)) = text.split_once('/') else { return Ok(None) };
        let (path, port) = rest.split_once(':').map_or((rest, None), |(path, port)| (path, Some(port)));
        let (namespace, name) = path.split_once('/').unwrap_or(("default", path));
        if ![namespace, name].into_iter().all(is_label) {
            bail!("{text:?} names no Service; write svc/NAMESPACE/NAME, or svc/NAMESPACE/NAME:PORT");
        }
        ensure!(port.is_none_or(is_label), "{text:?} has no port after its colon; write a number, or a port's name");
        Ok(Some(Self { service: format!("{namespace}/{name}"), port: port.map(str::to_owned) }))
    }

    /// Whether the target can mean the port that has this name and number.
    pub fn takes(&self, name: &str, number: u16) -> bool {
        self.port.as_ref().is_none_or(|port| port == name || port.parse() == Ok(number))
    }
}

/// The one port that `wanted` means, among a Service's ports and their names.
///
/// If a number is served over both TCP and UDP, as DNS is, this takes TCP: a handshake can be tested without knowing
/// the application's protocol.
pub fn choose_port(wanted: &ServiceName, ports: Vec<(String, ServicePort)>) -> Result<ServicePort> {
    let describe = |(label, port): &(String, ServicePort)| format!("{} {} {label}", port.protocol, port.port);
    let (name, all) =
        (&wanted.service, quoted_list(ports.iter().map(|one| describe(one).trim_end().to_owned()).collect()));
    let taken = ports.into_iter().filter(|(label, port)| wanted.takes(label, port.port));
    let mut taken: Vec<ServicePort> = taken.map(|(_, port)| port).collect();
    taken.sort_by_key(|port| port.protocol);
    let Some(first) = taken.first() else { bail!("Service {name} has no such port; it has {all}") };
    ensure!(
        taken.iter().all(|port| port.port == first.port),
        "Service {name} has the ports {all}; choose one, as in svc/{name}:{}",
        first.port
    );
    ensure!(first.protocol != Protocol::SCTP, "lasthop does not speak SCTP; trace your own client: trace -- COMMAND");
    Ok(first.clone())
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_named_as_kubectl_would() {
        let parse = |text| ServiceName::parse(text).unwrap().unwrap();
        assert_eq!(parse("svc/kubernetes").service, "default/kubernetes");
        assert_eq!(parse("Service/Shop/Web:80").service, "shop/web");
        assert!(parse("svc/shop/web:http").takes("http", 80) && !parse("svc/shop/web:81").takes("http", 80));
        assert_eq!(ServiceName::parse("http://svc/a").unwrap(), None);
        for text in ["svc/", "svc/a/b/c", "svc/../b", "svc/a/b:", "svc/a/b?c"] {
            assert!(ServiceName::parse(text).is_err(), "{text}");
        }
    }
}
