//! Services, their endpoints and NetworkPolicies, from the API server. All requests together get one second. After the
//! first failure for Services no more are made for those, and likewise for policies.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::https::Server;
use super::kubeconfig::Kubeconfig;
use super::network_policy;
use super::proxy::protocol_named;
use crate::inventory::time_limit::within;
use lasthop_model::{ApiPolicy, ApiService, Endpoint, ServicePort};

const TIME_LIMIT: Duration = Duration::from_secs(1);
const SERVICES: &str = "/api/v1/services?resourceVersion=0";

pub struct Api {
    /// The server, or the reason why it is no longer asked for Services.
    server: Result<Arc<Server>, String>,
    /// The same for policies, which a user may be refused alone.
    policy_server: Result<Arc<Server>, String>,
    time_left: Duration,
    policies: FxHashMap<String, Option<ApiPolicy>>,
    policy_was_wanted: bool,
    every_service: Option<Arc<[Value]>>,
    known: FxHashMap<IpAddr, Option<ApiService>>,
}

/// A Service as the API lists it: its `namespace/name`, and each of its ports with that port's name.
pub struct Listed {
    pub name: String,
    pub ports: Vec<(String, ServicePort)>,
}

impl Api {
    pub fn new(config: Result<Kubeconfig>) -> Self {
        // A request outlasts the time limit, so that a slow server is always reported with the same message.
        let server = config.and_then(|config| Server::new(config, 2 * TIME_LIMIT));
        let server = server.map(Arc::new).map_err(|error| format!("the kubeconfig cannot be used: {error:#}"));
        Self {
            policy_server: server.clone(),
            server,
            policies: FxHashMap::default(),
            policy_was_wanted: false,
            time_left: TIME_LIMIT,
            every_service: None,
            known: FxHashMap::default(),
        }
    }

    pub fn trouble(&self) -> Option<&str> {
        self.server.as_ref().err().map(String::as_str)
    }

    pub fn policy_trouble(&self) -> Option<&str> {
        self.policy_server.as_ref().err().filter(|_| self.policy_was_wanted).map(String::as_str)
    }

    /// The NetworkPolicy `namespace/name`, if there is one. The outer None means that the API could not be asked.
    pub fn policy(&mut self, name: &str) -> Option<Option<ApiPolicy>> {
        if let Some(known) = self.policies.get(name) {
            return Some(known.clone());
        }
        // The name comes from a rule's comment, and must not lead to another path.
        let (namespace, short) =
            name.split_once('/').filter(|parts| is_object_name(parts.0) && is_object_name(parts.1))?;
        let path = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies/{short}");
        self.policy_was_wanted = true;
        let found = request(&mut self.policy_server, &mut self.time_left, move |server| policy(server, &path))?;
        Some(self.policies.entry(name.to_owned()).or_insert(found).clone())
    }

    /// The Service that has this ClusterIP, if any. The outer None means that the API could not be asked.
    pub fn service_at(&mut self, address: IpAddr) -> Option<Option<ApiService>> {
        if let Some(known) = self.known.get(&address) {
            return Some(known.clone());
        }
        let holds = |service: &&Value| cluster_ips(service).any(|own| own == address);
        // Servers before 1.31 lack this selector, and it misses the second address of a dual-stack Service.
        let mut services = self.list(&format!("{SERVICES}&fieldSelector=spec.clusterIP%3D{address}"))?;
        if !services.iter().any(|service| holds(&service)) {
            services = self.every_service()?;
        }
        let found = match services.iter().find(holds) {
            Some(service) => Some(self.with_endpoints(service, address)?),
            None => None,
        };
        Some(self.known.entry(address).or_insert(found).clone())
    }

    /// The Services of one namespace.
    pub fn services_in(&mut self, namespace: &str) -> Option<Vec<Listed>> {
        let services = self.list(&format!("/api/v1/namespaces/{namespace}/services"))?;
        Some(services.iter().filter_map(|service| listed(service, cluster_ips(service).next())).collect())
    }

    /// Each port of each ClusterIP, with its ready endpoints; with `namespace`, only those of that one.
    pub fn all_ports(&mut self, namespace: Option<&str>) -> Option<Vec<ServicePort>> {
        // A sweep cannot begin without this list, which is long.
        self.time_left = self.time_left.max(2 * TIME_LIMIT);
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let services = self.list(&format!("/api/v1{scope}/services?resourceVersion=0"))?;
        let mut slices = FxHashMap::<String, Vec<Value>>::default();
        for slice in self.list(&format!("/apis/discovery.k8s.io/v1{scope}/endpointslices?resourceVersion=0"))?.iter() {
            let (namespace, name) =
                (&slice["metadata"]["namespace"], &slice["metadata"]["labels"]["kubernetes.io/service-name"]);
            let owner = format!("{}/{}", namespace.as_str().unwrap_or_default(), name.as_str().unwrap_or_default());
            slices.entry(owner).or_default().push(slice.clone());
        }
        let mut all = Vec::new();
        for (service, address) in services.iter().flat_map(|one| cluster_ips(one).map(move |address| (one, address))) {
            let Some(Listed { name, ports }) = listed(service, Some(address)) else { continue };
            let own = slices.get(&name).map_or(&[][..], Vec::as_slice);
            all.extend(
                ports.into_iter().map(|(label, port)| ServicePort { backends: ready(own, &label, address), ..port }),
            );
        }
        Some(all)
    }

    fn every_service(&mut self) -> Option<Arc<[Value]>> {
        self.every_service = self.every_service.take().or_else(|| self.list(SERVICES));
        self.every_service.clone()
    }

    fn with_endpoints(&mut self, service: &Value, address: IpAddr) -> Option<ApiService> {
        let Listed { name, ports } = listed(service, Some(address))?;
        let (namespace, short) = name.split_once('/')?;
        let slices = self.list(&format!(
            "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices\
             ?labelSelector=kubernetes.io%2Fservice-name%3D{short}"
        ))?;
        let hinted = slices.iter().flat_map(|slice| items(&slice["endpoints"])).any(|one| !one["hints"].is_null());
        let ports =
            ports.into_iter().map(|(name, port)| ServicePort { backends: ready(&slices, &name, address), ..port });
        let selective = hinted || service["spec"]["internalTrafficPolicy"] == "Local";
        Some(ApiService { name, ports: ports.collect(), selective })
    }

    fn list(&mut self, path: &str) -> Option<Arc<[Value]>> {
        let path = path.to_owned();
        request(&mut self.server, &mut self.time_left, move |server| list(server, &path))
    }
}

/// Runs `ask` in the time that is left. If that fails, the reason takes the place of the server.
fn request<T: Send + 'static>(
    server: &mut Result<Arc<Server>, String>,
    time_left: &mut Duration,
    ask: impl FnOnce(&Server) -> Result<T> + Send + 'static,
) -> Option<T> {
    let (asked, began) = (server.as_ref().ok()?.clone(), Instant::now());
    let answer = (!time_left.is_zero()).then(|| within(*time_left, move || ask(&asked))).flatten();
    *time_left = time_left.saturating_sub(began.elapsed());
    let answer = answer.unwrap_or_else(|| Err(anyhow!("it did not answer within the one second that it gets")));
    answer.map_err(|error| *server = Err(format!("the API server cannot be used: {error:#}"))).ok()
}

fn is_object_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

fn policy(server: &Server, path: &str) -> Result<Option<ApiPolicy>> {
    let (status, body) = server.get(path)?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    match status {
        200 => network_policy::parse(&answer).map(Some).context("its answer is not a policy that lasthop can read"),
        // A server that is not Kubernetes' answers 404 too, but does not name the kind.
        404 if answer["details"]["kind"] == "networkpolicies" => Ok(None),
        401 => bail!("it refused the kubeconfig's credentials"),
        403 => bail!("the kubeconfig's user may not get NetworkPolicies"),
        status => bail!("it answered with HTTP status {status}"),
    }
}

fn list(server: &Server, path: &str) -> Result<Arc<[Value]>> {
    let body = match server.get(path)? {
        (200, body) => body,
        (400, _) if path.contains("fieldSelector") => return Ok(Arc::default()),
        (401, _) => bail!("it refused the kubeconfig's credentials"),
        (403, _) => bail!("the kubeconfig's user may not list Services and EndpointSlices"),
        (status, _) => bail!("it answered with HTTP status {status}"),
    };
    match serde_json::from_slice::<Value>(&body).ok().and_then(|mut list| list.get_mut("items").map(Value::take)) {
        Some(Value::Array(items)) => Ok(items.into()),
        Some(Value::Null) => Ok(Arc::default()),
        _ => bail!("its answer is not a list of objects"),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn number(port: &Value) -> Option<u16> {
    port["port"].as_u64()?.try_into().ok()
}

fn cluster_ips(service: &Value) -> impl Iterator<Item = IpAddr> {
    let spec = &service["spec"];
    std::iter::once(&spec["clusterIP"]).chain(items(&spec["clusterIPs"])).filter_map(|one| one.as_str()?.parse().ok())
}

/// A headless Service has no address, and is given no ports.
fn listed(service: &Value, address: Option<IpAddr>) -> Option<Listed> {
    let label = |key: &str| {
        let is_label = |text: &&str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        service["metadata"][key].as_str().filter(is_label)
    };
    let name = format!("{}/{}", label("namespace")?, label("name")?);
    let port = |port: &Value| {
        let protocol = protocol_named(port["protocol"].as_str().unwrap_or("TCP"))?;
        let described = ServicePort {
            name: name.clone(),
            protocol,
            address: Some(address?),
            port: number(port)?,
            backends: vec![],
        };
        Some((port["name"].as_str().unwrap_or_default().to_owned(), described))
    };
    let ports = items(&service["spec"]["ports"]).filter_map(port).collect();
    Some(Listed { name, ports })
}

/// The endpoints that kube-proxy would use: the ready ones, or else those that are terminating and still serve.
fn ready(slices: &[Value], port_name: &str, family: IpAddr) -> Vec<Endpoint> {
    let those = |wanted: fn(&Value) -> bool| -> Vec<Endpoint> {
        let of_slice = |slice: &Value| -> Option<Vec<Endpoint>> {
            let port = items(&slice["ports"]).find(|port| port["name"].as_str().unwrap_or_default() == port_name)?;
            let endpoints = items(&slice["endpoints"]).filter(|endpoint| wanted(&endpoint["conditions"]));
            let addresses = endpoints.filter_map(|endpoint| endpoint["addresses"][0].as_str()?.parse::<IpAddr>().ok());
            let addresses = addresses.filter(|address| address.is_ipv4() == family.is_ipv4());
            Some(addresses.map(|address| Endpoint { address, port: number(port) }).collect())
        };
        slices.iter().filter_map(of_slice).flatten().collect()
    };
    let mut endpoints = those(|conditions| conditions["ready"] != false);
    if endpoints.is_empty() {
        endpoints = those(|conditions| conditions["serving"] != false && conditions["terminating"] == true);
    }
    endpoints.sort();
    endpoints.dedup();
    endpoints
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn endpoints_are_chosen_as_kube_proxy_does() {
        let endpoint = |address: &str, conditions| json!({"addresses": [address], "conditions": conditions});
        let ending = endpoint("192.0.2.3", json!({"ready": false, "serving": true, "terminating": true}));
        let unready = endpoint("192.0.2.2", json!({"ready": false}));
        let chosen = |endpoints| {
            let ports = json!([{"name": "dns", "port": 53}, {"name": "http", "port": 8080}]);
            let found = ready(&[json!({"ports": ports, "endpoints": endpoints})], "http", [198, 51, 100, 1].into());
            found.iter().map(Endpoint::to_string).collect::<Vec<String>>()
        };
        let (plain, six) = (endpoint("192.0.2.1", json!({})), endpoint("2001:db8::1", json!({})));
        assert_eq!(chosen(json!([plain, six, unready, ending])), ["192.0.2.1:8080"]);
        assert_eq!(chosen(json!([unready, ending])), ["192.0.2.3:8080"]);
        assert!(chosen(Value::Null).is_empty());
    }
}
