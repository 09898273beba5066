//! The kernel's functions, from /proc/kallsyms.

use std::io::BufRead;

const PAGE: u64 = 4096;

#[derive(Default)]
pub struct KernelSymbols {
    /// Each one's address, and where its name starts and ends. An empty name ends the one before.
    functions: Vec<(u64, u32, u32)>,
    names: String,
}

impl KernelSymbols {
    /// It stays empty for a reader from whom the addresses are hidden.
    pub fn read(mut lines: impl BufRead) -> Self {
        let (mut symbols, mut line) = (Self::default(), String::new());
        // The highest address of the kernel itself and of each module.
        let mut ends = foldhash::HashMap::<String, u64>::default();
        while lines.read_line(&mut line).is_ok_and(|it| it > 0) {
            let mut words = line.split_ascii_whitespace();
            let address = words.next().and_then(|it| u64::from_str_radix(it, 16).ok());
            // BPF programs come and go too fast, and the padding before a function never runs.
            if let (Some(address @ 1..), Some("t" | "T" | "w" | "W"), Some(name), module) =
                (address, words.next(), words.next(), words.next().unwrap_or_default())
                && module != "[bpf]"
                && !name.starts_with("__pfx_")
            {
                let start = symbols.names.len() as u32;
                symbols.names.push_str(name);
                symbols.functions.push((address, start, symbols.names.len() as u32));
                match ends.get_mut(module) {
                    Some(end) => *end = address.max(*end),
                    None => drop(ends.insert(module.into(), address)),
                }
            }
            line.clear();
        }
        // What follows a module may be code that is not listed.
        symbols
            .functions
            .extend(ends.values().map(|last| ((last | (PAGE - 1)).saturating_add(1), 0, 0)));
        symbols.functions.sort_unstable_by_key(|it| (it.0, it.2));
        symbols.functions.shrink_to_fit();
        symbols.names.shrink_to_fit();
        symbols
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    pub fn function_at(&self, address: u64) -> Option<&str> {
        let &(_, start, end) =
            self.functions[..self.functions.partition_point(|it| it.0 <= address)].last()?;
        self.names.get(start as usize..end as usize).filter(|it| !it.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_past_a_module_has_no_name_and_hidden_ones_give_none() {
        let listed = "1000 T first\n1100 t second\n9000 d data\n5000 t other\t[xfs]\n7000 t program\t[bpf]\n";
        let symbols = KernelSymbols::read(listed.as_bytes());
        let names =
            [0xfff, 0x10ff, 0x1100, 0x2000, 0x5010, 0x7000].map(|it| symbols.function_at(it));
        assert_eq!(names, [None, Some("first"), Some("second"), None, Some("other"), None]);
        assert!(KernelSymbols::read("0000 T first\n".as_bytes()).is_empty());
    }
}
