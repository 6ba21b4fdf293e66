//! CPU masks in hex: groups of 32 bits between commas, the highest first.

use berth_topology::{CpuId, CpuSet};
use itertools::Itertools;

pub(super) fn parse(mask: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    for (first, group) in (0..=u16::MAX).step_by(32).zip(mask.rsplit(',')) {
        let bits = u32::from_str_radix(group, 16).ok()?;
        (0..32).filter(|bit| bits >> bit & 1 == 1).for_each(|bit| cpus.insert(CpuId(first + bit)));
    }
    Some(cpus)
}

/// With no more groups than it needs, since the kernel refuses more than the machine has.
pub(super) fn format(cpus: &CpuSet) -> String {
    let mut groups = vec![0u32];
    for CpuId(cpu) in cpus.iter() {
        let group = usize::from(cpu / 32);
        groups.resize(group + 1, 0);
        groups[group] |= 1 << (cpu % 32);
    }
    groups.iter().rev().map(|bits| format!("{bits:08x}")).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_cpus_are_in_the_last_group() {
        let cpus = "0-1,31-32,69".parse().unwrap();
        assert_eq!(format(&cpus), "00000020,00000001,80000003");
        assert_eq!(parse("0,20,00000001,80000003"), Some(cpus));
        assert_eq!(
            (parse("f3").unwrap().to_string().as_str(), parse("0-3"), parse("")),
            ("0-1,4-7", None, None)
        );
    }
}
