//! The proxy in the kubelet's environment. Only a debugger's privilege would show that itself, so it is read from the
//! files that the init system makes it from.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Path, PathBuf},
};

use ipnet::IpNet;
use kproxy_gate::{Proxy, Route};

use super::files::Files;

const UNITS: &str = "/etc/systemd/system";

/// Each variable, with the file that sets it.
#[derive(Default)]
pub struct Environment(BTreeMap<String, (String, PathBuf)>);

impl Environment {
    /// `service` has no `.service`.
    pub fn of(service: &str, files: &impl Files) -> Self {
        let with_drop_ins = |path: String| {
            let drop_ins = files.with_extension(format!("{path}.d").as_ref(), "conf");
            [PathBuf::from(path)].into_iter().chain(drop_ins)
        };
        // The packages' units name these, and are themselves out of sight in /usr.
        let usual = ["/etc/default", "/etc/sysconfig"].map(|folder| Path::new(folder).join(service));
        let (mut environment, mut named) = (Self::default(), Vec::from(usual));
        for path in
            with_drop_ins("/etc/systemd/system.conf".into()).chain(with_drop_ins(format!("{UNITS}/{service}.service")))
        {
            for (key, value) in assignments(&files.read(&path).unwrap_or_default()) {
                match key.as_str() {
                    "Environment" | "DefaultEnvironment" => {
                        let words = shlex::split(&value.replace("%%", "%")).unwrap_or_default();
                        let pairs = words.iter().filter_map(|word| word.split_once('='));
                        pairs.for_each(|(name, value)| environment.set(name, value, &path));
                    }
                    "EnvironmentFile" => named.push(value.trim_start_matches('-').replace("%N", service).into()),
                    _ => {}
                }
            }
        }
        for path in named {
            for (name, value) in assignments(&files.read(&path).unwrap_or_default()) {
                environment.set(name.trim_start_matches("export "), value.trim_matches(['"', '\'']), &path);
            }
        }
        environment
    }

    fn set(&mut self, name: &str, value: &str, file: &Path) {
        if ["HTTPS_PROXY", "NO_PROXY"].iter().any(|wanted| wanted.eq_ignore_ascii_case(name)) {
            self.0.insert(name.into(), (value.into(), file.into()));
        }
    }

    fn get(&self, name: &str) -> Option<&(String, PathBuf)> {
        [name, &name.to_lowercase()]
            .into_iter()
            .filter_map(|name| self.0.get(name))
            .find(|(value, _)| !value.is_empty())
    }

    /// The proxy that a Go program would take to that server, and the file that names it.
    pub fn proxy_for(&self, route: &Route) -> Option<(Result<Proxy, &'static str>, &Path)> {
        let (proxy, file) = self.get("HTTPS_PROXY")?;
        let mut exceptions = self.get("NO_PROXY").into_iter().flat_map(|(list, _)| list.split(','));
        let is_exempt = route.is_loopback() || exceptions.any(|entry| exempts(&entry.trim().to_lowercase(), route));
        (!is_exempt).then(|| (proxy.parse(), file.as_path()))
    }
}

fn assignments(text: &str) -> Vec<(String, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace("\\\n", " ");
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
}

/// An entry of `NO_PROXY` is `*`, a CIDR, or an address or a domain with an optional port.
fn exempts(entry: &str, route: &Route) -> bool {
    let (host, address) = (route.host().to_lowercase(), route.host().parse::<IpAddr>().ok());
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
        Some((name, port)) if port.parse() == Ok(route.port()) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => entry,
    };
    match (address, name.trim_start_matches('*')) {
        _ if entry == "*" => true,
        (Some(address), _) => name.parse() == Ok(address),
        (None, suffix) if suffix.starts_with('.') => host.ends_with(suffix),
        (None, _) => host == name || !name.is_empty() && host.ends_with(&format!(".{name}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, matching, others) in [
            (
                "api.example.com",
                "* example.com .example.com *.example.com api.example.com:443",
                "ample.com .api.example.com example.com:80 0.0.0.0/0 ",
            ),
            ("10.0.0.1:6443", "* 10.0.0.0/8 10.0.0.1 10.0.0.1:6443", "10.0.0.10 0.0.1 10.0.0.1:443 fd00::/8"),
            ("[fd00::1]:6443", "fd00::/8 fd00:0::1 [fd00::1]:6443", "fd00::2 [fd00::1]:443 10.0.0.0/8"),
        ] {
            let route = Route::direct(format!("https://{server}").parse().unwrap(), "");
            matching.split(' ').for_each(|entry| assert!(exempts(entry, &route), "{server} {entry}"));
            others.split(' ').for_each(|entry| assert!(!exempts(entry, &route), "{server} {entry}"));
        }
    }
}
