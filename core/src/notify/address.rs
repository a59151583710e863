//! Which addresses a tenant may have the node connect to.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

fn networks(list: &[&str]) -> Vec<IpNet> {
    list.iter().map(|network| network.parse().expect("the lists below are well formed")).collect()
}

/// The special-purpose blocks of the IANA registries that are not reachable on the internet,
/// multicast, and the tunnels that could lead back inside.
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
        // Azure's host agent: a public address that only a machine's own guest can reach.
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

/// Whether `address` is public, or in a network that the node's config allows.
pub fn is_permitted(address: IpAddr, allowed: &[IpNet]) -> bool {
    let address = match address.to_canonical() {
        // NAT64 carries an IPv4 address in its last 32 bits.
        IpAddr::V6(six) if six.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(six.to_bits() as u32).into()
        }
        address => address,
    };
    let within = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
    within(allowed) || !within(&NOT_PUBLIC)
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
}
