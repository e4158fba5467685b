use std::fmt;

/// Why a pod waits, as its `status.message` has it: `[Code] message. To help: advice.`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice<'a> {
    pub code: &'a str,
    pub message: &'a str,
    pub help: &'a str,
}

const HELP: &str = ". To help: ";

impl<'a> Notice<'a> {
    pub fn read(text: &'a str) -> Option<Self> {
        let (code, rest) = text.strip_prefix('[')?.strip_suffix('.')?.split_once("] ")?;
        let (message, help) = rest.rsplit_once(HELP)?;
        Some(Self { code, message, help })
    }
}

impl fmt::Display for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}{HELP}{}.", self.code, self.message, self.help)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_read_back_whatever_its_message_holds() {
        let notice = Notice { code: "Volume", message: "the claim [a] b. To help: c is missing", help: "create it" };
        assert_eq!(Notice::read(&notice.to_string()), Some(notice));
        assert_eq!(Notice::read("Scheduling is blocked due to non-empty scheduling gates"), None);
    }
}
