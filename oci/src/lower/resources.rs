//! Translates `linux.resources` to cgroup limits and device rules.

use oci_spec::runtime::{LinuxBlockIo, LinuxCpu, LinuxMemory, LinuxThrottleDevice};
use orka_runtime::cgroup::{
    BlockIo, Cpu, DeviceKind, DeviceRule, DeviceWeight, Limits, Memory, Network, Rdma, Throttle,
};

use crate::config::{Resources, given, items};
use crate::error::{Error, Result};

impl Resources {
    pub fn limits(&self) -> Result<Limits> {
        let hugepages = items(&self.hugepage_limits).iter();
        let rdma = self.rdma.iter().flatten();
        Ok(Limits {
            memory: self.memory.as_ref().map(memory).unwrap_or_default(),
            cpu: self.cpu.as_ref().map(cpu).unwrap_or_default(),
            pids: self.pids.as_ref().and_then(|pids| pids.limit),
            block_io: self
                .block_io
                .as_ref()
                .map(block_io)
                .transpose()?
                .unwrap_or_default(),
            hugepages: hugepages
                .map(|limit| {
                    Ok((
                        limit.page_size().clone(),
                        narrow("hugepageLimits", limit.limit())?,
                    ))
                })
                .collect::<Result<_>>()?,
            network: self
                .network
                .as_ref()
                .map_or_else(Network::default, |network| Network {
                    class_id: network.class_id(),
                    priorities: items(network.priorities())
                        .iter()
                        .map(|one| (one.name().clone(), one.priority()))
                        .collect(),
                }),
            rdma: rdma
                .map(|(name, limit)| {
                    (
                        name.clone(),
                        Rdma {
                            hca_handles: limit.hca_handles(),
                            hca_objects: limit.hca_objects(),
                        },
                    )
                })
                .collect(),
            unified: self.unified.clone().unwrap_or_default(),
            devices: self.device_rules()?,
        })
    }

    fn device_rules(&self) -> Result<Vec<DeviceRule>> {
        // Some engines write "any" as -1.
        let number = |number: Option<i64>| {
            number
                .filter(|&number| number != -1)
                .map(|number| narrow("devices", number))
                .transpose()
        };
        let rules = items(&self.devices).iter().map(|rule| {
            Ok(DeviceRule {
                allow: rule.allow,
                kind: match given(&rule.kind) {
                    None | Some("a") => None,
                    Some("b") => Some(DeviceKind::Block),
                    Some("c" | "u") => Some(DeviceKind::Char),
                    Some(other) => {
                        return Err(Error::field(
                            "linux.resources.devices",
                            format_args!("the type {other:?} is none of a, b and c"),
                        ));
                    }
                },
                major: number(rule.major)?,
                minor: number(rule.minor)?,
                access: rule.access.clone().unwrap_or_default(),
            })
        });
        rules.collect()
    }
}

fn narrow<T: TryFrom<i64>>(field: &str, number: i64) -> Result<T> {
    T::try_from(number).map_err(|_| {
        Error::field(
            format_args!("linux.resources.{field}"),
            format_args!("{number} is out of range"),
        )
    })
}

fn memory(memory: &LinuxMemory) -> Memory {
    Memory {
        limit: memory.limit(),
        reservation: memory.reservation(),
        swap: memory.swap(),
        #[allow(deprecated, reason = "a limit is never dropped without a word")]
        kernel: memory.kernel(),
        kernel_tcp: memory.kernel_tcp(),
        swappiness: memory.swappiness(),
        disable_oom_killer: memory.disable_oom_killer(),
        use_hierarchy: memory.use_hierarchy(),
        check_before_update: memory.check_before_update() == Some(true),
    }
}

fn cpu(cpu: &LinuxCpu) -> Cpu {
    Cpu {
        shares: cpu.shares(),
        quota: cpu.quota(),
        burst: cpu.burst(),
        period: cpu.period(),
        realtime_runtime: cpu.realtime_runtime(),
        realtime_period: cpu.realtime_period(),
        idle: cpu.idle(),
        cpus: given(cpu.cpus()).map(Into::into),
        mems: given(cpu.mems()).map(Into::into),
    }
}

fn block_io(io: &LinuxBlockIo) -> Result<BlockIo> {
    let number = |number| narrow("blockIO", number);
    let throttle = |one: &LinuxThrottleDevice| {
        Ok(Throttle {
            major: number(one.major())?,
            minor: number(one.minor())?,
            rate: one.rate(),
        })
    };
    let throttles = |list| items(list).iter().map(throttle).collect::<Result<_>>();
    let weights = items(io.weight_device()).iter().map(|one| {
        Ok(DeviceWeight {
            major: number(one.major())?,
            minor: number(one.minor())?,
            weight: one.weight(),
            leaf_weight: one.leaf_weight(),
        })
    });
    Ok(BlockIo {
        weight: io.weight(),
        leaf_weight: io.leaf_weight(),
        device_weights: weights.collect::<Result<_>>()?,
        read_bps: throttles(io.throttle_read_bps_device())?,
        write_bps: throttles(io.throttle_write_bps_device())?,
        read_iops: throttles(io.throttle_read_iops_device())?,
        write_iops: throttles(io.throttle_write_iops_device())?,
    })
}
