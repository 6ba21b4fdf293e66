//! The threads and the files, on a folder that stands in for a machine of eight CPUs.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};

use berth_cgroup::{Bus, Hierarchy};
use tempfile::TempDir;

use crate::{Access, Goal, Holder, Isolator, Part, Partition, Unmet, Wishes};

const IRQ: &str = "proc/irq/30/smp_affinity_list";
const DEFAULT: &str = "proc/irq/default_smp_affinity";
const WORKQUEUES: &str = "sys/devices/virtual/workqueue/cpumask";
const LATENCY: &str = "sys/devices/system/cpu/cpu2/power/pm_qos_resume_latency_us";
const SERVICES: &str = "cgroup/system.slice/cpuset.cpus";
const EXCLUSIVE: &str = "cgroup/kubepods/cpuset.cpus.exclusive";
const PARTITION: &str = "cgroup/kubepods/pod1/app/cpuset.cpus.partition";
const BOOT: &str = "proc/sys/kernel/random/boot_id";

const ALL: Wishes = Wishes {
    host_processes: true,
    interrupts: true,
    partition: Some(Partition::Isolated),
    max_wake_latency: Some(0),
};

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        machine.write_all(&[
            (IRQ, "2"),
            (DEFAULT, "7f"),
            (WORKQUEUES, "ff"),
            (LATENCY, "0"),
            (SERVICES, ""),
            (BOOT, "1"),
        ]);
        machine.write_all(&[
            (EXCLUSIVE, "7"),
            (PARTITION, "member"),
            ("cgroup/kubepods/pod1/app/cpuset.cpus", "2"),
        ]);
        machine.write_all(
            &["pod1", "pod1/app"].map(|it| (format!("cgroup/kubepods/{it}/cpuset.cpus.exclusive"), "")),
        );
        machine.write_all(&[("cgroup/cgroup.controllers", "cpuset"), ("cgroup/tmp.mount/cpuset.cpus", "")]);
        machine
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn write_all(&self, files: &[(impl AsRef<str>, &str)]) {
        for (file, text) in files {
            fs::create_dir_all(self.path(file.as_ref()).parent().unwrap()).unwrap();
            fs::write(self.path(file.as_ref()), text).unwrap();
        }
    }

    fn read<const N: usize>(&self, files: [&str; N]) -> [String; N] {
        files.map(|file| fs::read_to_string(self.path(file)).unwrap().trim().into())
    }

    /// Has a new berth isolate CPU 2, and returns what it lacks.
    async fn aim(&self, wishes: Wishes) -> Vec<String> {
        self.aim_with(wishes, Bus::None, "").await
    }

    async fn aim_with(&self, wishes: Wishes, bus: Bus, isolcpus: &str) -> Vec<String> {
        self.unmet(wishes, bus, isolcpus).await.into_iter().map(|unmet| unmet.reason).collect()
    }

    async fn unmet(&self, wishes: Wishes, bus: Bus, isolcpus: &str) -> Vec<Unmet> {
        let cgroups =
            Hierarchy::open_unchecked(&self.path("cgroup")).with_possible_cpus("0-7".parse().unwrap());
        let mut isolator =
            Isolator::new(Access::new(self.path(""), self.path("proc"), cgroups, bus, self.path("")));
        let mut holder = Holder::new("2".parse().unwrap(), "/kubepods/pod1".into(), wishes);
        holder.cgroup = Some("/kubepods/pod1/app".into());
        let (online, pool) = ("0-7".parse().unwrap(), "0-1,6-7".parse().unwrap());
        isolator.aim(&Goal {
            online,
            pool,
            isolated: isolcpus.parse().unwrap(),
            holders: vec![holder],
            ..Goal::default()
        });
        let mut all = Vec::new();
        for part in Part::ALL {
            all.extend_from_slice(&isolator.settled(part).await);
        }
        all
    }

    /// An irqbalance whose admin has banned CPU 6. Gives the settings that it is sent.
    fn start_irqbalance(&self) -> Receiver<String> {
        fs::create_dir_all(self.path("run/irqbalance")).unwrap();
        let (listener, (sender, settings)) =
            (UnixListener::bind(self.path("run/irqbalance/irqbalance9.sock")).unwrap(), channel());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut command = [0; 500];
                let length = stream.read(&mut command).unwrap();
                match str::from_utf8(&command[..length]).unwrap() {
                    "setup" => {
                        stream.write_all(b"SLEEP 10 IRQ 4 LOAD 0 DIFF 0 CLASS 0 BANNED 00000040").unwrap()
                    }
                    setting => drop(sender.send(setting.to_owned())),
                }
            }
        });
        settings
    }
}

#[tokio::test]
async fn each_file_is_written_in_its_own_form_and_a_later_berth_puts_it_back() {
    let (machine, files) =
        (Machine::new(), [IRQ, DEFAULT, WORKQUEUES, LATENCY, SERVICES, EXCLUSIVE, PARTITION]);
    assert_eq!(machine.aim(ALL).await, [""; 0]);
    assert_eq!(machine.read(files), ["0-1,6", "0000007b", "000000fb", "n/a", "0-1,3-7", "2,7", "isolated"]);
    assert_eq!(machine.read(["cgroup/tmp.mount/cpuset.cpus"]), [""]);

    machine.write_all(&[("proc/irq/31/smp_affinity_list", "0-1,3-6")]);
    assert_eq!(machine.aim(Wishes::default()).await, [""; 0]);
    assert_eq!(machine.read(files), ["2", "0000007f", "000000ff", "0", "0-7", "7", "member"]);
    assert_eq!(machine.read(["proc/irq/31/smp_affinity_list"]), ["0-6"]);
    assert!(Part::ALL.iter().all(|part| !machine.path(&format!("isolation-{part}.json")).exists()));
}

#[tokio::test]
async fn irqbalance_keeps_the_admins_ban_and_gets_it_back_even_if_it_has_not_taken_in_berths() {
    let machine = Machine::new();
    let settings = machine.start_irqbalance();
    // A busy machine's answer can come too late for a pass.
    while !machine.aim(ALL).await.is_empty() {}
    assert_eq!(settings.recv().unwrap(), "settings cpus 2,6 ");
    assert_eq!(machine.read([IRQ]), ["0-1"]);
    while !machine.aim(Wishes::default()).await.is_empty() {}
    assert!(settings.iter().any(|setting| setting == "settings cpus 6 "));
}

#[tokio::test]
async fn the_journal_keeps_its_format_and_holds_for_one_boot() {
    let journal = r#"{"boot":"1","records":{"knobs":[[{"irq":30},{"original":{"cpus":"4"},"written":[{"cpus":"2"}]}]]}}"#;
    for (boot, journal, restored) in [("1", journal, "4"), ("2", journal, "2"), ("1", "{\"boot", "2")] {
        let machine = Machine::new();
        machine.write_all(&[(BOOT, boot), ("isolation-interrupts.json", journal)]);
        machine.aim(Wishes::default()).await;
        assert_eq!(machine.read([IRQ]), [restored]);
        assert_eq!(machine.path("isolation-interrupts.json.damaged").exists(), journal.len() < 10);
    }
}

#[tokio::test]
async fn what_cannot_be_had_is_named_with_its_remedy_and_the_rest_works() {
    let machine = Machine::new();
    fs::remove_dir_all(machine.path("proc/irq")).unwrap();
    machine.write_all(&[("proc/self/status", "Name:\tberth\nCapEff:\t0000004000000000\n")]);
    let [irqs, partition] = &machine.aim(ALL).await[..] else { panic!() };
    assert!(irqs.contains("proc/irq") && irqs.contains("isolation.interrupts"), "{irqs}");
    assert!(partition.contains("CAP_SYS_ADMIN"), "{partition}");
    assert_eq!(machine.read([LATENCY, SERVICES, PARTITION]), ["n/a", "0-1,3-7", "member"]);

    fs::remove_file(machine.path(EXCLUSIVE)).unwrap();
    assert!(machine.aim(ALL).await[1].contains("Linux 6.7"));
}

#[tokio::test]
async fn nothing_is_changed_whose_original_cannot_be_saved() {
    let machine = Machine::new();
    fs::create_dir(machine.path("isolation-interrupts.new")).unwrap();
    assert!(machine.aim(ALL).await[0].contains("cannot save the original values"));
    assert_eq!(machine.read([IRQ, DEFAULT]), ["2", "7f"]);
}

#[tokio::test]
async fn on_cgroup_v1_programs_are_moved_if_their_ids_can_be_seen() {
    let machine = Machine::new();
    fs::remove_dir_all(machine.path("cgroup")).unwrap();
    machine.write_all(&[("cgroup/cpuset/cpuset.effective_cpus", "0-7")]);
    machine.write_all(&[("cgroup/cpuset/cpuset.mems", "0-1"), ("cgroup/cpuset/cgroup.procs", "1\n2\n")]);
    machine.write_all(
        &["cpuset.cpus", "cpuset.mems", "cgroup.procs"]
            .map(|it| (format!("cgroup/cpuset/berth-host/{it}"), "")),
    );
    machine.write_all(&[
        ("proc/1/statm", "5000 40 3 0"),
        ("proc/2/statm", "0 0 0 0"),
        ("proc/self/ns/net", ""),
    ]);
    let [host, partition] = &machine.aim(ALL).await[..] else { panic!() };
    assert!(host.contains("isolation.hostPID") && partition.contains("cgroup v1"), "{host}; {partition}");

    symlink("pid:[4026531836]", machine.path("proc/self/ns/pid")).unwrap();
    assert_eq!(machine.aim(ALL).await.len(), 1);
    let own =
        ["cpuset.cpus", "cpuset.mems", "cgroup.procs"].map(|file| format!("cgroup/cpuset/berth-host/{file}"));
    assert_eq!(machine.read(own.each_ref().map(String::as_str)), ["0-1,3-7", "0-1", "1"]);

    fs::remove_file(machine.path(&own[2])).unwrap();
    assert_eq!(machine.unmet(ALL, Bus::None, "").await[0].cpus.to_string(), "2");
}

#[tokio::test]
async fn services_are_not_displaced_to_isolcpus() {
    let machine = Machine::new();
    for (wishes, isolcpus, expected) in
        [(ALL, "6-7", "0-1,3-5"), (ALL, "0-1,3-7", "0-1,3-7"), (Wishes::default(), "7", "0-7")]
    {
        machine.aim_with(wishes, Bus::None, isolcpus).await;
        assert_eq!(machine.read([SERVICES]), [expected]);
    }
}

#[tokio::test]
async fn nothing_is_owed_to_a_systemd_that_was_never_reached() {
    let machine = Machine::new();
    let bus = || Bus::Socket(machine.path("no-bus"));
    assert!(machine.aim_with(ALL, bus(), "").await[0].contains("systemd has not been told"));
    assert_eq!(machine.read([SERVICES]), ["0-1,3-7"]);
    assert_eq!(machine.aim_with(Wishes::default(), bus(), "").await, [""; 0]);
    assert_eq!(machine.read([SERVICES]), ["0-7"]);
    assert!(!machine.path("isolation-hostProcesses.json").exists());
}
