//! Checks an XML topology, and rewrites it with only the parts that berth reads, in the form hwloc expects.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use roxmltree::{Document, Node, ParsingOptions};

use super::{MAX_CPUS, MAX_NODES, mask};
use crate::{Bytes, CpuId, CpuSet, NodeId, NodeSet};

const MAX_BYTES: u64 = 32 << 20;
const MAX_XML_NODES: u32 = 500_000;
const MAX_DEPTH: usize = 32;
const MAX_CPU_KINDS: usize = 256;

/// hwloc's flag for a matrix that holds latencies.
const LATENCY: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("the file is larger than {}", Bytes(MAX_BYTES))]
    TooLarge,
    #[error("it is not hwloc XML, as `lstopo machine.xml` writes it")]
    NotHwloc(#[source] Option<roxmltree::Error>),
    #[error("it is not in hwloc's XML format 2; convert it with hwloc 2: `lstopo -i old.xml new.xml`")]
    Version,
    #[error("it is in hwloc's XML format {0}, and berth reads 2 and 3; write it with an older lstopo")]
    Newer(u32),
    #[error("line {line}: {problem}")]
    Element { line: u32, problem: String },
}

pub(super) fn read(path: &Path) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(Fault::TooLarge);
    }
    // This follows a byte order mark to UTF-16, which is what a redirection in PowerShell writes.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub(super) fn parse(text: &str) -> Result<Document<'_>, Fault> {
    // hwloc writes a DOCTYPE, but never entities, which could expand far beyond the size limit.
    if text.contains("<!ENTITY") {
        return Err(Fault::NotHwloc(None));
    }
    let options = ParsingOptions { allow_dtd: true, nodes_limit: MAX_XML_NODES, ..ParsingOptions::default() };
    Document::parse_with_options(text.trim_start(), options).map_err(|error| Fault::NotHwloc(Some(error)))
}

/// Returns a document that is safe to give to hwloc. It has no devices.
pub(super) fn rewrite(document: &Document) -> Result<String, Fault> {
    let topology = document.root_element();
    let root = children(topology, "object").next().filter(|_| topology.has_tag_name("topology"));
    let root = root.ok_or(Fault::NotHwloc(None))?;
    // Format 3 differs from 2 only in parts that are left out here.
    match topology.attribute("version").and_then(|version| version.split('.').next()?.parse::<u32>().ok()) {
        Some(2 | 3) => {}
        Some(newer @ 4..) => return Err(Fault::Newer(newer)),
        _ => return Err(Fault::Version),
    }
    let machine = container(root, 0)?;
    if machine.cpus.is_empty() || machine.nodes.is_empty() {
        return Err(fault(root, "a machine needs at least one PU and one NUMANode"));
    }
    let mut xml = format!("<topology version=\"2.0\">\n{}", machine.xml);
    if let Some(matrix) = children(topology, "distances2").find(|&matrix| holds_node_latencies(matrix)) {
        xml += &distances(matrix, &machine.nodes)?;
    }
    for kind in children(topology, "cpukind").take(MAX_CPU_KINDS) {
        xml += &cpu_kind(kind, &machine.cpus)?;
    }
    Ok(xml + "</topology>\n")
}

/// A rewritten object, and what it contains.
#[derive(Default)]
struct Subtree {
    xml: String,
    cpus: CpuSet,
    /// `cpus` and the offline CPUs among them. hwloc orders objects by these.
    complete_cpus: CpuSet,
    nodes: NodeSet,
}

impl Subtree {
    /// Puts an `object` element around what has been gathered.
    fn enclose(mut self, attributes: &str) -> Self {
        self.complete_cpus |= &self.cpus;
        let (cpus, complete_cpus) = (mask::format(&self.cpus), mask::format(&self.complete_cpus));
        let nodes = mask::format(&self.nodes);
        self.xml = format!(
            "<object {attributes} cpuset=\"{cpus}\" complete_cpuset=\"{complete_cpus}\" \
             nodeset=\"{nodes}\" complete_nodeset=\"{nodes}\">\n{}</object>\n",
            self.xml
        );
        self
    }
}

fn object(element: Node, depth: usize) -> Result<Subtree, Fault> {
    if depth > MAX_DEPTH {
        return Err(fault(element, format!("objects are nested more than {MAX_DEPTH} deep")));
    }
    match element.attribute("type") {
        Some("Bridge" | "PCIDev" | "OSDev" | "Misc") => Ok(Subtree::default()),
        // A memory-side cache stands in front of one node.
        Some("MemCache") => {
            children(element, "object").next().map_or(Ok(Subtree::default()), |node| object(node, depth + 1))
        }
        Some("NUMANode") => numa_node(element),
        Some("PU") => {
            let id = os_index(element, MAX_CPUS)?;
            let cpu = Subtree { cpus: CpuSet::from_iter([CpuId(id)]), ..Subtree::default() };
            Ok(cpu.enclose(&format!("type=\"PU\" os_index=\"{id}\"")))
        }
        _ => container(element, depth),
    }
}

fn container(element: Node, depth: usize) -> Result<Subtree, Fault> {
    let mut subtree = contents(element, depth)?;
    if optional_mask(element, "cpuset")?.is_some_and(|cpus| cpus != subtree.cpus) {
        return Err(fault(element, "its cpuset differs from the PUs inside it"));
    }
    if subtree.xml.is_empty() {
        return Ok(subtree);
    }
    let kind = match element.attribute("type") {
        _ if depth == 0 => r#"type="Machine""#,
        Some("Package") => r#"type="Package""#,
        Some("L3Cache") => r#"type="L3Cache" depth="3" cache_type="0""#,
        Some("Core") => r#"type="Core""#,
        // Other levels matter only for which CPUs they put near a NUMA node.
        _ => return Ok(subtree.enclose(r#"type="Group""#)),
    };
    subtree.complete_cpus |= &optional_mask(element, "complete_cpuset")?.unwrap_or_default();
    Ok(subtree.enclose(&format!("{kind}{}", copy_number::<u32>(element, "os_index")?)))
}

fn contents(element: Node, depth: usize) -> Result<Subtree, Fault> {
    let mut all = Subtree::default();
    let mut ordered = Vec::new();
    for child in children(element, "object") {
        let part = object(child, depth + 1)?;
        if part.complete_cpus.intersects(&all.complete_cpus) || part.nodes.intersects(&all.nodes) {
            return Err(fault(child, "it shares a CPU or a NUMA node with an earlier object"));
        }
        all.cpus |= &part.cpus;
        all.complete_cpus |= &part.complete_cpus;
        all.nodes |= &part.nodes;
        ordered.push(part);
    }
    // hwloc insists on this order.
    ordered.sort_by_cached_key(|part| {
        (part.complete_cpus.is_empty(), part.complete_cpus.first(), part.nodes.first())
    });
    all.xml = ordered.into_iter().map(|part| part.xml).collect();
    Ok(all)
}

/// hwloc gives a node the CPUs of its parent, so none are written here.
fn numa_node(element: Node) -> Result<Subtree, Fault> {
    let id = os_index(element, MAX_NODES)?;
    let mut node = Subtree { nodes: NodeSet::from_iter([NodeId(id)]), ..Subtree::default() };
    for pages in children(element, "page_type") {
        let (size, count): (u64, u64) = (number(pages, "size")?, number(pages, "count")?);
        if size > 0 {
            node.xml += &format!("<page_type size=\"{size}\" count=\"{count}\"/>\n");
        }
    }
    let memory = copy_number::<u64>(element, "local_memory")?;
    let is_plain =
        |word: &&str| word.len() <= 32 && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    let subtype = element.attribute("subtype").filter(is_plain).map(|word| format!(" subtype=\"{word}\""));
    let subtype = subtype.unwrap_or_default();
    Ok(node.enclose(&format!("type=\"NUMANode\" os_index=\"{id}\"{memory}{subtype}")))
}

fn holds_node_latencies(matrix: Node) -> bool {
    let kind = matrix.attribute("kind").and_then(|kind| kind.parse::<u32>().ok());
    matrix.attribute("type") == Some("NUMANode") && kind.is_some_and(|kind| kind & LATENCY != 0)
}

fn distances(matrix: Node, nodes: &NodeSet) -> Result<String, Fault> {
    let ids: Vec<u16> = numbers(matrix, "indexes")?;
    let values: Vec<u32> = numbers(matrix, "u64values")?;
    let count = nodes.len();
    if ids.len() != count || NodeSet::from_iter(ids.iter().copied().map(NodeId)) != *nodes {
        return Err(fault(matrix, format!("the distances must list each of NUMA nodes {nodes} once")));
    }
    if values.len() != count * count {
        return Err(fault(
            matrix,
            format!("there must be {count} × {count} distances, not {}", values.len()),
        ));
    }
    let list = |tag: &str, text: String| format!("<{tag} length=\"{}\">{text}</{tag}>\n", text.len());
    Ok(format!(
        "<distances2 type=\"NUMANode\" nbobjs=\"{count}\" kind=\"{LATENCY}\" indexing=\"os\">\n{}{}</distances2>\n",
        list("indexes", ids.iter().map(|id| format!("{id} ")).collect()),
        list("u64values", values.iter().map(|value| format!("{value} ")).collect()),
    ))
}

fn cpu_kind(element: Node, online: &CpuSet) -> Result<String, Fault> {
    let cpus = &optional_mask(element, "cpuset")?.unwrap_or_default() & online;
    if cpus.is_empty() {
        return Ok(String::new());
    }
    let efficiency = copy_number::<u16>(element, "forced_efficiency")?;
    // hwloc ranks the kinds by these.
    let infos = ["CoreType", "FrequencyBaseMHz", "FrequencyMaxMHz"].map(|name| {
        let value = children(element, "info")
            .find(|info| info.attribute("name") == Some(name))?
            .attribute("value")?;
        value
            .bytes()
            .all(|b| b.is_ascii_alphanumeric())
            .then(|| format!("<info name=\"{name}\" value=\"{value}\"/>\n"))
    });
    let infos: String = infos.into_iter().flatten().collect();
    Ok(format!("<cpukind cpuset=\"{}\"{efficiency}>\n{infos}</cpukind>\n", mask::format(&cpus)))
}

pub(super) fn children<'a, 'input>(
    element: Node<'a, 'input>,
    tag: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    element.children().filter(move |child| child.has_tag_name(tag))
}

fn os_index(element: Node, limit: u16) -> Result<u16, Fault> {
    let id = number(element, "os_index").ok().filter(|&id| id < limit);
    id.ok_or_else(|| fault(element, format!("os_index must be a number below {limit}")))
}

fn number<T: FromStr>(element: Node, name: &str) -> Result<T, Fault> {
    let value = element.attribute(name).and_then(|text| text.parse().ok());
    value.ok_or_else(|| fault(element, format!("{name} must be a whole number within range")))
}

fn numbers<T: FromStr>(element: Node, tag: &'static str) -> Result<Vec<T>, Fault> {
    let words = children(element, tag).filter_map(|list| list.text()).flat_map(str::split_whitespace);
    let values: Result<_, _> = words.map(str::parse).collect();
    values.map_err(|_| fault(element, format!("{tag} must be whole numbers within range")))
}

/// An optional attribute, ready to append to a tag.
fn copy_number<T: FromStr + Into<u64>>(element: Node, name: &str) -> Result<String, Fault> {
    if !element.has_attribute(name) {
        return Ok(String::new());
    }
    Ok(format!(" {name}=\"{}\"", number::<T>(element, name)?.into()))
}

fn optional_mask(element: Node, name: &str) -> Result<Option<CpuSet>, Fault> {
    let malformed =
        || fault(element, format!("{name} must be a mask of up to {MAX_CPUS} CPUs, such as 0x000000ff"));
    element.attribute(name).map(|text| mask::parse(text).ok_or_else(malformed)).transpose()
}

pub(super) fn fault(element: Node, problem: impl Into<String>) -> Fault {
    Fault::Element {
        line: element.document().text_pos_at(element.range().start).row,
        problem: problem.into(),
    }
}
