//! Network addresses: their syntax, and which of them a tenant may have the node connect to.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::sync::LazyLock;

use ipnet::IpNet;

use super::Refusal;
use super::text::quote;

const MAX_HOST_LENGTH: usize = 253;

/// Checks that `address` has the form `host:port`.
pub fn check_address(address: &str) -> Result<(), Refusal> {
    let is_valid = address.rsplit_once(':').is_some_and(|(host, port)| {
        host.len() <= MAX_HOST_LENGTH && url::Host::parse(host).is_ok() && port.parse::<NonZeroU16>().is_ok()
    });
    if !is_valid {
        let message = format!("{} is not an address: write host:port, like 10.0.0.1:9078", quote(address));
        return Err(Refusal::invalid(message));
    }
    Ok(())
}

/// Whether `url` is HTTPS, or HTTP that never leaves the machine.
pub fn is_secure_url(url: &url::Url) -> bool {
    let is_loopback = match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback)
}

fn networks(list: &[&str]) -> Vec<IpNet> {
    list.iter().map(|network| network.parse().expect("the lists in this file are well formed")).collect()
}

/// The special-purpose blocks in the IANA registries that are not reachable on the internet, with
/// multicast and the tunnels that could lead back into a private network.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(&[
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        // Azure's host agent has a public address that only the host's own guests can reach.
        "168.63.129.16/32",
        "::/3",
        "4000::/2",
        "8000::/1",
        "2001::/23",
        "2001:db8::/32",
        "2002::/16",
        "3fff::/20",
    ])
});

/// Whether `address` is public, or in one of the networks that the node's config allows.
pub fn is_permitted(address: IpAddr, allowed: &[IpNet]) -> bool {
    let address = match address.to_canonical() {
        // A NAT64 address carries an IPv4 address in its last 32 bits.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        address => address,
    };
    let is_within = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
    is_within(allowed) || !is_within(&NOT_PUBLIC)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_pass_however_they_are_spelled() {
        let inside = "127.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.169.254 100.100.100.200 224.0.0.1 255.255.255.255 \
                      :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 fd00:ec2::254 fe80::1 ff02::1";
        for address in inside.split_whitespace() {
            assert!(!is_permitted(address.parse().unwrap(), &[]), "{address}");
        }
        for address in ["1.1.1.1", "172.32.0.1", "::ffff:1.1.1.1", "64:ff9b::101:101", "2606:4700::1111"] {
            assert!(is_permitted(address.parse().unwrap(), &[]), "{address}");
        }
    }

    #[test]
    fn the_config_opens_only_the_networks_that_it_names() {
        let allowed = networks(&["127.0.0.0/8"]);
        assert!(is_permitted("::ffff:127.0.0.9".parse().unwrap(), &allowed));
        assert!(!is_permitted("::1".parse().unwrap(), &allowed));
        assert!(!is_permitted("10.0.0.1".parse().unwrap(), &allowed));
    }

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        for address in ["10.0.0.1:9078", "node-1.example:1", "[::1]:9078"] {
            assert_eq!(check_address(address), Ok(()));
        }
        for address in ["", "host", "host:0", ":9078", "https://host:9078", "::1:9078"] {
            assert!(check_address(address).is_err(), "{address}");
        }
    }
}
