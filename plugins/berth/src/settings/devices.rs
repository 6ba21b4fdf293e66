//! `devices`: the resources that berth's own device plugin serves. See `docs/device-plugin.md`.

use std::collections::BTreeMap;

use berth_device::{Mount, PciSelector, Resource, Selector};
use berth_managers::{ResourceName, Token};
use glob::Pattern;

use super::fields::{FieldError, Fields};

const DEVICES: &str = "devices";

/// Each has a socket and a connection of its own.
const MAX_RESOURCES: usize = 64;

/// A quota puts `requests.` before the domain, and the two must make a DNS name.
const MAX_DOMAIN: usize = 244;

/// The resources, in the file's order. The rules are the same in both kinds of file.
pub(super) fn take(fields: &mut Fields) -> Result<Vec<Resource>, FieldError> {
    let entries = fields.list(DEVICES)?;
    if entries.len() > MAX_RESOURCES {
        return Err(fields.error(DEVICES, format!("has too many entries; list at most {MAX_RESOURCES}")));
    }
    let mut resources = Vec::new();
    for entry in entries {
        resources.push(resource(entry, &resources)?);
    }
    Ok(resources)
}

fn resource(mut entry: Fields, earlier: &[Resource]) -> Result<Resource, FieldError> {
    let name = entry.string("name", resource_name)?;
    let pci = pci(entry.section("pci")?)?;
    let paths = entry.strings("paths", device_path)?;
    let share = share(&mut entry)?;
    let permissions = entry.string("permissions", permissions)?.unwrap_or_else(|| "rw".into());
    let mounts = entry.list("mounts")?.into_iter().map(mount).collect::<Result<_, _>>()?;
    let env = env(entry.section("env")?)?;
    let cdi = entry.string("cdi", cdi_kind)?;
    entry.refuse_unknown()?;

    let name = name.ok_or_else(|| entry.error("name", "is missing; write one such as example.com/nvme"))?;
    if name.as_str() == Token::RESOURCE {
        return Err(
            entry.error("name", format!("{name} is the resource that steers devices; choose another"))
        );
    }
    let selector = match (pci, paths.is_empty()) {
        (Some(pci), true) => Selector::Pci(pci),
        (None, false) => Selector::Paths(paths),
        (Some(_), false) => return Err(entry.error("paths", "cannot be combined with pci; remove one")),
        (None, true) => {
            let problem =
                "is missing; select devices by vendor, device, class, driver or address, or list paths";
            return Err(entry.error("pci", problem));
        }
    };
    let yields_to = earlier.iter().filter_map(|other| match &other.selector {
        Selector::Pci(pci) => Some(pci.clone()),
        Selector::Paths(_) => None,
    });
    let resource =
        Resource { name, selector, yields_to: yields_to.collect(), share, permissions, mounts, env, cdi };

    let variable = resource.variable();
    if earlier.iter().any(|other| other.name == resource.name) {
        return Err(
            entry.error("name", format!("{} is given twice; merge the entries or rename one", resource.name))
        );
    }
    if let Some(other) = earlier.iter().find(|other| other.variable() == variable) {
        return Err(
            entry.error("name", format!("gives the variable {variable}, as {} does; rename one", other.name))
        );
    }
    if resource.env.contains_key(&variable) {
        return Err(entry.error("env", format!("berth sets {variable} itself; remove it")));
    }
    Ok(resource)
}

/// `None` if nothing is stated, since that would hand out every device of the machine.
fn pci(mut fields: Fields) -> Result<Option<PciSelector>, FieldError> {
    let selector = PciSelector {
        vendors: fields.strings("vendor", pci_id)?,
        devices: fields.strings("device", pci_id)?,
        classes: fields.strings("class", pci_class)?,
        drivers: fields.strings("driver", |name| Ok(name.to_owned()))?,
        addresses: fields.strings("address", pci_address)?,
    };
    fields.refuse_unknown()?;
    Ok((selector != PciSelector::default()).then_some(selector))
}

fn share(entry: &mut Fields) -> Result<usize, FieldError> {
    let Some(text) = entry.text("share")? else { return Ok(1) };
    let most = Resource::MAX_SHARE;
    text.parse().ok().filter(|share| (1..=most).contains(share)).ok_or_else(|| {
        entry.error("share", format!("\"{text:.60}\" is not allowed; write a whole number from 1 to {most}"))
    })
}

fn mount(mut fields: Fields) -> Result<Mount, FieldError> {
    let host_path = fields.string("hostPath", absolute_path)?;
    let container_path = fields.string("containerPath", absolute_path)?;
    let read_only = fields.switch("readOnly")?.unwrap_or(false);
    fields.refuse_unknown()?;
    let host_path =
        host_path.ok_or_else(|| fields.error("hostPath", "is missing; write the path to mount"))?;
    Ok(Mount { container_path: container_path.unwrap_or_else(|| host_path.clone()), host_path, read_only })
}

fn env(mut fields: Fields) -> Result<BTreeMap<String, String>, FieldError> {
    let mut env = BTreeMap::new();
    for name in fields.keys_starting_with("") {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_graphic() && c != '=') {
            return Err(fields.error(&name, "is not a variable's name; use letters, digits and _"));
        }
        let value = fields.string(&name, |value| Ok(value.to_owned()))?;
        env.extend(value.map(|value| (name, value)));
    }
    Ok(env)
}

/// A value, or the rest of a sentence about the text that is none.
type Parsed<T> = Result<T, &'static str>;

fn resource_name(text: &str) -> Parsed<ResourceName> {
    let (domain, _) =
        qualified(text).ok_or("is not a resource's name; write one such as example.com/nvme")?;
    if domain.ends_with("kubernetes.io") || domain.starts_with("requests.") {
        return Err("is in a domain that Kubernetes keeps for itself; use your own");
    }
    Ok(text.into())
}

fn cdi_kind(text: &str) -> Parsed<String> {
    let parts = qualified(text).map(<[&str; 2]>::from);
    let is_kind = parts.is_some_and(|parts| parts.iter().all(|part| part.starts_with(char::is_alphabetic)));
    is_kind.then(|| text.to_owned()).ok_or("is not a CDI kind; write one such as vendor.com/class")
}

/// Splits `DOMAIN/NAME`, if both are as Kubernetes wants them.
fn qualified(text: &str) -> Option<(&str, &str)> {
    let is_word = |word: &str, marks: &[char]| {
        !word.is_empty()
            && word.trim_matches(marks) == word
            && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
    };
    text.split_once('/').filter(|(domain, name)| {
        domain.len() <= MAX_DOMAIN
            && !domain.contains(char::is_uppercase)
            && domain.split('.').all(|label| is_word(label, &['-']))
            && name.len() <= 63
            && is_word(name, &['-', '_', '.'])
    })
}

fn pci_id(text: &str) -> Parsed<u16> {
    let id = hex(text, &[4]).and_then(|digits| u16::from_str_radix(&digits, 16).ok());
    id.ok_or("is not an id; write four hex digits, as `lspci -nn` shows them")
}

fn pci_class(text: &str) -> Parsed<String> {
    hex(text, &[2, 4, 6])
        .ok_or("is not a class; write its first two, four or six hex digits, such as \"0108\"")
}

fn hex(text: &str, lengths: &[usize]) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let digits = text.strip_prefix("0x").unwrap_or(&text);
    (lengths.contains(&digits.len()) && digits.chars().all(|c| c.is_ascii_hexdigit()))
        .then(|| digits.to_owned())
}

fn pci_address(text: &str) -> Parsed<Pattern> {
    let has_domain = text.starts_with('*') || text.find([':', '*']).is_some_and(|end| end >= 4);
    let pattern = Pattern::new(&text.to_ascii_lowercase()).ok().filter(|_| has_domain);
    pattern.ok_or(
        "is not an address; write one such as \"0000:41:00.0\" or \"0000:41:*\", as `lspci -D` shows them",
    )
}

fn device_path(text: &str) -> Parsed<Pattern> {
    let is_plain = |path: &&str| path.split('/').all(|part| !matches!(part, "" | "." | ".."));
    let below = text.strip_prefix("/dev/").filter(is_plain);
    let below = below.ok_or("is not a file below /dev; write a path such as /dev/fuse")?;
    // `**` would follow /dev/fd out of /dev.
    let pattern = Pattern::new(below).ok().filter(|_| !below.contains("**"));
    pattern.ok_or("is not a pattern; use *, ? and [...], each within one folder")
}

fn permissions(text: &str) -> Parsed<String> {
    let letters: String = "rwm".chars().filter(|&letter| text.contains(letter)).collect();
    (letters.len() == text.len()).then_some(letters).ok_or("is not known; write r, rw or rwm")
}

fn absolute_path(text: &str) -> Parsed<String> {
    text.starts_with('/').then(|| text.to_owned()).ok_or("is not an absolute path; start it with /")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::load_all;

    fn resources(text: &str) -> Result<Vec<Resource>, String> {
        load_all(text).map(|contents| contents.resources)
    }

    fn selector(pci: &str) -> Result<Selector, String> {
        Ok(resources(&format!("devices: [{{name: a.io/b, pci: {{{pci}}}}}]"))?.remove(0).selector)
    }

    #[test]
    fn a_pci_field_takes_one_value_or_a_list_in_any_case_of_hex() {
        let expected = PciSelector {
            vendors: vec![0x1b36, 0x8086],
            devices: vec![0x10],
            classes: vec!["0c03".into()],
            drivers: vec!["nvme".into()],
            addresses: vec![Pattern::new("0000:af:*").unwrap()],
        };
        let text =
            "vendor: [1B36, '0x8086'], device: '0010', class: '0X0C03', driver: nvme, address: '0000:AF:*'";
        assert_eq!(selector(text), Ok(Selector::Pci(expected)));
    }

    #[test]
    fn hex_without_quotes_is_read_as_written_or_refused() {
        for digits in ["8086", "0108", "0010", "15e3", "0x8086", "0b10", "0e11", "1e9999", "010802"] {
            for form in ["class: _", "class: [_]"] {
                let [bare, quoted] = [digits.to_owned(), format!("'{digits}'")]
                    .map(|value| selector(&format!("driver: a, {}", form.replace('_', &value))));
                assert!(quoted.is_ok(), "{quoted:?}");
                assert!(bare.is_err() || bare == quoted, "{digits}: {bare:?}");
            }
        }
    }

    #[test]
    fn a_later_resource_yields_to_the_earlier_ones() {
        let found =
            resources("devices: [{name: a.io/b, pci: {driver: x}}, {name: a.io/c, pci: {class: '01'}}]");
        let first = PciSelector { drivers: vec!["x".into()], ..PciSelector::default() };
        assert_eq!(found.unwrap()[1].yields_to, [first]);
    }

    #[test]
    fn errors_name_the_field_and_the_remedy_in_both_kinds_of_file() {
        for (entry, start) in [
            ("paths: /dev/a", "[0].name: is missing; "),
            ("name: nvme", "[0].name: \"nvme\" is not a resource's name; "),
            ("name: A.io/b", "[0].name: \"A.io/b\" is not a resource's name; "),
            ("name: kubernetes.io/b", "[0].name: \"kubernetes.io/b\" is in a domain that "),
            ("name: a.io/b, pci: {vendor: ''}", "[0].pci: is missing; "),
            ("name: a.io/b, pci: {driver: a}, paths: /dev/a", "[0].paths: cannot be combined with pci; "),
            ("path: /dev/a", "[0].path: unknown key; did you mean paths?"),
            ("pci: {vendors: a}", "[0].pci.vendors: unknown key; did you mean vendor?"),
            ("pci: {vendor: 8086}", "[0].pci.vendor: is not text to YAML; put it in quotes"),
            ("pci: {vendor: []}", "[0].pci.vendor: is an empty list; "),
            ("pci: {device: '10'}", "[0].pci.device: \"10\" is not an id; "),
            ("pci: {class: '108'}", "[0].pci.class: \"108\" is not a class; "),
            ("pci: {address: '41:00.0'}", "[0].pci.address: \"41:00.0\" is not an address; "),
            ("paths: [/dev/a, /dev/../etc]", "[0].paths[1]: \"/dev/../etc\" is not a file below /dev; "),
            ("paths: '/dev/**'", "[0].paths: \"/dev/**\" is not a pattern; "),
            ("share: 0", "[0].share: \"0\" is not allowed; write a whole number from 1 to 1000"),
            ("permissions: rx", "[0].permissions: \"rx\" is not known; "),
            ("mounts: [{containerPath: /a}]", "[0].mounts[0].hostPath: is missing; "),
            ("mounts: [{hostPath: a}]", "[0].mounts[0].hostPath: \"a\" is not an absolute path; "),
            ("env: {VERSION: 1.10}", "[0].env.VERSION: is not text to YAML; "),
            ("cdi: gpu", "[0].cdi: \"gpu\" is not a CDI kind; "),
            ("name: a.io/b, paths: /dev/a, env: {DEVICES_A_IO_B: x}", "[0].env: berth sets DEVICES_A_IO_B "),
            (
                "name: a.io/b, paths: /dev/a}, {name: a.io/b, paths: /dev/b",
                "[1].name: a.io/b is given twice; ",
            ),
            ("name: a.io/b, paths: /dev/a}, {name: a.io/B, paths: /dev/b", "[1].name: gives the variable "),
        ] {
            for kind in ["", "kind: KubeletConfiguration\n"] {
                let message = resources(&format!("{kind}devices: [{{{entry}}}]")).unwrap_err();
                assert!(message.starts_with(&format!("devices{start}")), "{message}");
            }
        }
    }

    #[test]
    fn the_documented_examples_are_valid() {
        let blocks = include_str!("../../../../docs/device-plugin.md").split("```yaml").skip(1);
        let blocks = blocks.map(|rest| rest.split_once("```").unwrap().0);
        let examples = blocks.filter(|block| block.contains("\ndevices:"));
        let names: Vec<_> =
            examples.flat_map(|text| resources(text).unwrap()).map(|found| found.name).collect();
        assert_eq!(
            names,
            ["example.com/nvme", "example.com/vf", "example.com/fuse", "example.com/gpu"].map(Into::into)
        );
    }
}
