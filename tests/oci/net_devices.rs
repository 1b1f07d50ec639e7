//! `linux.netDevices`. The interfaces exist only in the case's enclosure.

use serde_json::json;

use super::bundle::Bundle;
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        an_interface_moves_with_its_addresses,
        a_joined_namespace_gets_a_free_name
    ];
    cases.into_iter().map(Case::root_only).collect()
}

fn an_interface_moves_with_its_addresses(world: &World) {
    let mut bundle = Bundle::new(world);
    let make = "ip link add near mtu 1400 type veth peer name far && ip address add 192.0.2.7/24 dev near && \
        ip address add 192.0.2.8/32 dev near scope link && ip address add 198.51.100.1/24 dev near valid_lft 900 preferred_lft 900";
    world.host(make).ok();
    // Nothing moves unless all can.
    bundle.set("linux.netDevices", json!({ "near": {}, "other": {} }));
    bundle
        .run("true")
        .fails(1, &["interface other", "No such device"]);
    bundle.set("linux.netDevices", json!({ "near": { "name": "lo" } }));
    bundle
        .run("true")
        .fails(1, &["already has an interface lo"]);

    bundle.set("linux.netDevices", json!({ "near": { "name": "eth0" } }));
    bundle.set(
        "linux.sysctl",
        json!({ "net.ipv4.conf.eth0.arp_ignore": "2" }),
    );
    bundle.in_user_namespace().start("one");
    let script = "cd /sys/class/net/eth0; cat mtu flags /proc/sys/net/ipv4/conf/eth0/arp_ignore; \
        ip address show eth0 | grep -o 'inet [^ ]*'";
    assert_eq!(
        bundle.exec("one", script).ok(),
        "1400\n0x1003\n2\ninet 192.0.2.7/24"
    );
    world
        .host("ip link show near")
        .fails(1, &["does not exist"]);
}

fn a_joined_namespace_gets_a_free_name(world: &World) {
    let mut bundle = Bundle::new(world);
    world
        .host("ip netns add pod && ip link add near type veth peer name eth0 netns pod")
        .ok();
    bundle.set("linux.netDevices", json!({ "near": { "name": "eth%d" } }));
    bundle.remove("linux.namespaces", "type", "network");
    bundle
        .run("true")
        .fails(1, &["linux.netDevices", "network namespace"]);
    bundle.push(
        "linux.namespaces",
        json!({ "type": "network", "path": "/run/netns/pod" }),
    );
    assert_eq!(
        bundle.run("echo /sys/class/net/eth*").ok(),
        "/sys/class/net/eth0 /sys/class/net/eth1"
    );
}
