//! What a pod asks of each of its GPUs. Admission and the queue match devices with the same code.

use crate::{Device, Nvlink, Quantity, Version, card, catalogue};

const FAMILIES: [&str; 9] =
    ["kepler", "maxwell", "pascal", "volta", "turing", "ampere", "ada-lovelace", "hopper", "blackwell"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// One of these.
    Family(Vec<String>),
    Model(Vec<String>),
    Capability(Version),
    Cuda(Version),
    Nvlink,
    /// In GB/s.
    Bandwidth(u64),
    Memory(Quantity),
}

impl Need {
    pub const MEMORY: &str = "sublet.dev/gpu-memory";
    /// Each annotation with a value that it could have, in the order in which a misfit is explained.
    pub const ANNOTATIONS: [(&str, &str); 7] = [
        ("sublet.dev/gpu-family", "hopper, or a list such as ampere,hopper"),
        ("sublet.dev/gpu-model", "H100, or a list such as A100,H100"),
        ("sublet.dev/min-compute-capability", "8.0"),
        ("sublet.dev/min-cuda", "12.4"),
        ("sublet.dev/interconnect", "nvlink"),
        ("sublet.dev/min-bandwidth", "900GB/s or 2TB/s"),
        (Self::MEMORY, "20Gi or 80GB"),
    ];

    fn parse(annotation: &str, text: &str) -> Option<Self> {
        let text = text.trim();
        let list = || {
            let items: Vec<_> = text.split(',').map(|item| item.trim().to_owned()).collect();
            items.iter().all(|item| !catalogue::words(item).is_empty()).then_some(items)
        };
        match annotation.strip_prefix("sublet.dev/")? {
            "gpu-family" => Some(Self::Family(list()?.iter().map(|name| family(name)).collect())),
            "gpu-model" => list().map(Self::Model),
            "min-compute-capability" => Version::parse(text).map(Self::Capability),
            "min-cuda" => Version::parse(text).map(Self::Cuda),
            "interconnect" => text.eq_ignore_ascii_case("nvlink").then_some(Self::Nvlink),
            "min-bandwidth" => {
                let with_unit = || Some(card::memory(text.trim_end_matches("/s"))?.units() / 1_000_000_000);
                text.parse().ok().or_else(with_unit).filter(|amount| *amount > 0).map(Self::Bandwidth)
            }
            // A bare number would be bytes, which nobody means.
            _ => card::memory(text).filter(|memory| memory.mebibytes() > 0).map(Self::Memory),
        }
    }

    pub fn annotation(&self) -> &'static str {
        let index = match self {
            Self::Family(_) => 0,
            Self::Model(_) => 1,
            Self::Capability(_) => 2,
            Self::Cuda(_) => 3,
            Self::Nvlink => 4,
            Self::Bandwidth(_) => 5,
            Self::Memory(_) => 6,
        };
        Self::ANNOTATIONS[index].0
    }

    /// For a pod that takes `count` of the device. What is not known of a device does not meet a need.
    pub fn is_met_by(&self, device: &Device, count: u64) -> bool {
        let card = &device.card;
        match self {
            Self::Family(families) => families.contains(&card.family),
            Self::Model(models) => models.iter().any(|model| card.is_model(model)),
            Self::Capability(least) => card.capability >= Some(*least),
            Self::Cuda(least) => card.cuda >= Some(*least),
            Self::Bandwidth(least) => device.bandwidth() >= Some(*least),
            Self::Memory(least) => device.memory >= Some(*least),
            // The kubelet picks the cards, so in a partial mesh only all of them are sure to be joined.
            Self::Nvlink => {
                device.sharing == crate::Sharing::Whole
                    && match card.facts.nvlink {
                        Some(Nvlink::All) => true,
                        Some(Nvlink::Some) => count == device.count,
                        Some(Nvlink::None) | None => false,
                    }
            }
        }
    }
}

/// The label's spelling of a family, which people also call `Ada`.
fn family(name: &str) -> String {
    let name = catalogue::words(name).join("-");
    FAMILIES.into_iter().find(|family| family.split('-').any(|word| word == name)).map_or(name, String::from)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub all: Vec<Need>,
    /// The annotations that cannot be read, each with an example.
    pub unreadable: Vec<(&'static str, &'static str)>,
}

impl Needs {
    pub fn read<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Self {
        let mut needs = Self::default();
        for (key, example) in Need::ANNOTATIONS {
            match annotation(key).map(|text| Need::parse(key, text)) {
                Some(Some(need)) => needs.all.push(need),
                Some(None) => needs.unreadable.push((key, example)),
                None => {}
            }
        }
        needs
    }

    pub fn memory(&self) -> Option<Quantity> {
        self.all.iter().find_map(|need| if let Need::Memory(memory) = need { Some(*memory) } else { None })
    }

    pub fn are_met_by(&self, device: &Device, count: u64) -> bool {
        self.all.iter().all(|need| need.is_met_by(device, count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_people_write_them() {
        let parse = |key: &str, text| Need::parse(&format!("sublet.dev/{key}"), text);
        let memory = |text: &str| Some(Need::Memory(text.parse().unwrap()));
        assert_eq!(parse("gpu-memory", "80GB"), memory("80G"));
        assert_eq!(parse("gpu-memory", " 20 GiB"), memory("20Gi"));
        assert_eq!(
            parse("gpu-family", "Ada, Hopper"),
            Some(Need::Family(vec!["ada-lovelace".into(), "hopper".into()]))
        );
        assert_eq!(parse("min-cuda", "12.4.1"), Some(Need::Cuda(Version(12, 4))));
        for text in ["2000", "2TB/s", "2000G", "2 TB/s"] {
            assert_eq!(parse("min-bandwidth", text), Some(Need::Bandwidth(2000)), "{text}");
        }
        for (key, text) in
            [("gpu-memory", "16000"), ("gpu-memory", "lots"), ("gpu-model", "A100,"), ("interconnect", "ib")]
        {
            assert_eq!(parse(key, text), None, "{key}: {text}");
        }
    }
}
