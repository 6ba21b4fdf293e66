//! The QEMU guest: its hardware, and the few ways in and out of it.

use std::fmt;
use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use berth_topology::{CpuId, CpuSet};

use super::Ports;
use crate::assets::Assets;
use crate::kind::Kind;
use crate::process::{Service, tethered};
use crate::{console, files};

/// Service addresses lie inside QEMU's user network. The first is the API server's, and QEMU
/// forwards it to the host, so pods reach the API server with no kube-proxy.
pub(super) const SERVICE_RANGE: &str = "10.0.2.128/28";
pub(super) const API_ADDRESS: &str = "10.0.2.129:443";

/// In the run's folder, for a reboot to start from.
pub(crate) const KERNEL_ARGS_FILE: &str = "kernel-args";

/// As in `guest/etc/systemd/network/uplink.network`.
const ADDRESS: &str = "10.0.2.15";

const KERNEL_ARGS: [&str; 4] = [
    "root=/dev/vda rootfstype=ext4 rw console=ttyS0 quiet",
    // QEMU reuses translated code only at the same address, so every new process would start cold.
    "norandmaps",
    // Work that is cheap on hardware, slow under emulation, and beside the point here.
    "mitigations=off init_on_alloc=0 transparent_hugepage=never nowatchdog apparmor=0 audit=0 tsc=reliable",
    // The upstream default. At Debian's 3, opening a perf event takes CAP_SYS_ADMIN, which berth lacks.
    "sysctl.kernel.perf_event_paranoid=2",
];

/// The guest's shape. Each socket is a NUMA node, and CPUs are numbered core by core.
#[derive(Clone, Copy)]
pub(crate) struct Hardware {
    pub(crate) sockets: u16,
    pub(crate) cores_per_socket: u16,
    pub(crate) threads_per_core: u16,
    pub(crate) mib_per_socket: u32,
    /// Pages of 2 MiB, taken out of that memory at boot.
    pub(crate) hugepages_per_socket: u32,
    /// Whether each socket has an NVMe drive behind it.
    pub(crate) has_drives: bool,
    /// The kernel's `isolcpus`.
    pub(crate) isolated_cpus: Option<&'static str>,
}

impl Hardware {
    /// Socket 0 has the cores 0-1 and 2-3, and socket 1 has 4-5 and 6-7.
    pub(crate) const TWO_SOCKETS: Self = Self {
        sockets: 2,
        cores_per_socket: 2,
        threads_per_core: 2,
        mib_per_socket: 1024,
        hugepages_per_socket: 0,
        has_drives: false,
        isolated_cpus: None,
    };

    /// The PCI address of a socket's drive. The firmware gives a root's only port the next bus.
    pub(crate) fn drive_address(socket: u16) -> String {
        format!("0000:{:02x}:00.0", root_bus(socket) + 1)
    }

    /// The name of that root in sysfs.
    pub(crate) fn pci_root(socket: u16) -> String {
        format!("pci0000:{:02x}", root_bus(socket))
    }

    fn cpus_of(&self, socket: u16) -> CpuSet {
        let width = self.cores_per_socket * self.threads_per_core;
        (socket * width..(socket + 1) * width).map(CpuId).collect()
    }

    fn kernel_args(&self, kind: Kind) -> String {
        // The kernel deals the pages out evenly among the NUMA nodes.
        let hugepages = self.hugepages_per_socket * u32::from(self.sockets);
        let isolation = self.isolated_cpus.map(|cpus| format!(" isolcpus={cpus}")).unwrap_or_default();
        format!(
            "{} default_hugepagesz=2M hugepages={hugepages}{isolation} {}",
            KERNEL_ARGS.join(" "),
            kind.kernel_args()
        )
    }

    fn qemu_args(&self) -> Vec<String> {
        let Self { sockets, cores_per_socket: cores, threads_per_core: threads, mib_per_socket: mib, .. } =
            *self;
        let mut args = vec![
            "-smp".into(),
            format!("sockets={sockets},cores={cores},threads={threads}"),
            "-m".into(),
            format!("{}M", mib * u32::from(sockets)),
        ];
        for socket in 0..sockets {
            args.extend([
                "-object".into(),
                format!("memory-backend-ram,id=ram{socket},size={mib}M"),
                "-numa".into(),
                format!("node,nodeid={socket},memdev=ram{socket},cpus={}", self.cpus_of(socket)),
            ]);
            if self.has_drives {
                args.extend(drive_args(socket));
            }
        }
        args
    }
}

fn root_bus(socket: u16) -> u16 {
    0x40 * (socket + 1)
}

/// A drive that holds only zeroes. It needs a PCI root of its own, since only a root has a NUMA node.
fn drive_args(socket: u16) -> [String; 8] {
    [
        "-device".into(),
        format!("pxb-pcie,id=root{socket},bus=pcie.0,bus_nr={},numa_node={socket}", root_bus(socket)),
        "-device".into(),
        format!("pcie-root-port,id=port{socket},bus=root{socket},chassis={}", socket + 1),
        "-drive".into(),
        format!("if=none,id=zeroes{socket},driver=null-co,read-zeroes=on"),
        "-device".into(),
        format!("nvme,bus=port{socket},drive=zeroes{socket},serial=drive{socket}"),
    ]
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sockets, cores_per_socket: cores, threads_per_core: threads, .. } = self;
        write!(f, "{sockets} sockets x {cores} cores x {threads} threads")
    }
}

/// Starts QEMU, and writes the `ssh_config` that reaches the guest.
pub(super) fn start(assets: &Assets, hardware: &Hardware, ports: Ports, folder: &Path) -> Result<Service> {
    let ssh_config = format!(
        "Port {}\nIdentityFile \"{}\"\n{}",
        ports.ssh,
        assets.guest_file("ssh-key").display(),
        include_str!("ssh_config")
    );
    files::write(&folder.join("ssh_config"), ssh_config)?;

    let kernel_args = hardware.kernel_args(assets.kind);
    files::write(&folder.join(KERNEL_ARGS_FILE), &kernel_args)?;

    // With a snapshot, writes go to a temporary file that has no name and ends with QEMU.
    let disk = assets.guest_file("disk.img");
    let drive = format!("file={},format=raw,if=none,id=disk,snapshot=on", disk.display());
    let serial = format!("file:{}", console::FILE);

    let mut qemu = tethered("qemu-system-x86_64");
    qemu.args(["-machine", "q35", "-nodefaults", "-display", "none", "-serial", &serial])
        // An old Intel model boots fastest, and shows its SMT siblings on any host.
        .args(["-accel", accelerator(), "-cpu", "Nehalem,vendor=GenuineIntel"])
        .args(hardware.qemu_args())
        .args(["-drive", &drive, "-nic", &network(ports)])
        // With no bus named, QEMU would put these behind one of the sockets' roots.
        .args(["-device", "virtio-rng-pci,bus=pcie.0", "-device", "virtio-blk-pci,bus=pcie.0,drive=disk"])
        .args(["-append", &kernel_args])
        .arg("-kernel")
        .arg(assets.guest_file("vmlinuz"))
        .arg("-initrd")
        .arg(assets.guest_file("initrd.img"));
    Service::start("qemu", folder, qemu)
}

/// A network that is closed but for SSH and the kubelet inwards, and the API server outwards.
fn network(Ports { api, kubelet, ssh, .. }: Ports) -> String {
    [
        "user,model=virtio-net-pci,restrict=on",
        &format!("hostfwd=tcp:127.0.0.1:{ssh}-{ADDRESS}:22"),
        &format!("hostfwd=tcp:127.0.0.1:{kubelet}-{ADDRESS}:{kubelet}"),
        // Forwarding to a command is the only form that takes more than one connection.
        &format!("guestfwd=tcp:{API_ADDRESS}-cmd:busybox nc 127.0.0.1 {api}"),
    ]
    .join(",")
}

fn accelerator() -> &'static str {
    // Some virtual machines have a /dev/kvm that opens and then kills its guest, so ask the CPU too.
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let capable = cpuinfo.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    if capable && File::options().read(true).write(true).open("/dev/kvm").is_ok() {
        "kvm"
    } else {
        // With a thread for each CPU, QEMU 7.2 crashes the guest's kernel now and then.
        "tcg,thread=single"
    }
}
