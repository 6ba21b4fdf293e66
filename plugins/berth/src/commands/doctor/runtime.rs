//! The container runtime, and its NRI socket.

use std::path::Path;

use berth_cluster::Resident;

use super::{Answer, Finding, socket};

const UPGRADE: &str = "Use containerd 1.7 or later, or CRI-O 1.26 or later.";
const ENABLE_NRI: &str = "For containerd, set `disable = false` under [plugins.\"io.containerd.nri.v1.nri\"] in \
                          /etc/containerd/config.toml, without `disable_connections = true` there or that name in \
                          `disabled_plugins`. For CRI-O, set `enable_nri = true` under [crio.nri]. Then restart the \
                          runtime. If its socket is elsewhere, name it with --nri-socket, and the chart's nriSocket.";

pub(super) fn check(reported: &Answer<String>, pods: &Answer<Vec<Resident>>) -> Finding {
    match reported {
        Ok(reported) => judge(reported),
        Err(why) => match pods.iter().flatten().find_map(|pod| pod.runtime.as_ref()) {
            Some(name) => Finding::skip(format!("{name}, of unknown version: {why}")),
            None => Finding::skip(why),
        },
    }
}

/// Does not register, since the runtime would then wait for this process at each container.
pub(super) async fn check_nri(path: &Path) -> Finding {
    let knocked = socket::knock(path, "NRI is off", ENABLE_NRI).await;
    knocked.err().unwrap_or_else(|| Finding::ok(format!("NRI is on at {}", path.display())))
}

fn judge(reported: &str) -> Finding {
    let (name, version) = reported.split_once("://").unwrap_or((reported, ""));
    let first_with_nri = match name {
        "containerd" => (1, 7),
        "cri-o" => (1, 26),
        _ => return Finding::warn(format!("{name} {version} is not known to have NRI"), UPGRADE),
    };
    match release(version) {
        Some(release) if release >= first_with_nri => Finding::ok(format!("{name} {version}")),
        Some(_) => Finding::fail(format!("{name} {version} is too old to have NRI"), UPGRADE),
        None => Finding::skip(format!("{name}, of unknown version: cannot understand \"{version}\"")),
    }
}

/// The major and minor numbers.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
