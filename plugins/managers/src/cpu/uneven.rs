//! Whole cores where they differ in size, as on hybrid chips or with threads offline. Taking the largest that fits
//! can then miss a request that other cores would meet exactly.

use berth_topology::CpuSet;

use super::layout::Layout;

/// Picks whole cores of `candidates` that add up to `count`, preferring those that the packed picker tries first.
pub(super) fn pick(layout: &Layout, candidates: &CpuSet, count: usize) -> Option<CpuSet> {
    let cores = layout.ranked_inner(candidates).flat_map(|inner| &inner.cores);
    // For each total, the core that first reached it.
    let mut last: Vec<Option<&CpuSet>> = vec![None; count + 1];
    for core in cores.filter(|core| core.is_subset(candidates)) {
        let size = core.len();
        for total in (size..=count).rev() {
            if last[total].is_none() && (total == size || last[total - size].is_some()) {
                last[total] = Some(core);
            }
        }
        if last[count].is_some() {
            break;
        }
    }
    let mut taken = CpuSet::new();
    while taken.len() < count {
        taken |= last[count - taken.len()]?;
    }
    Some(taken)
}
