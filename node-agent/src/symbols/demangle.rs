//! From a Rust or C++ symbol to the name in the source.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

const MAX_NAME_BYTES: usize = 1024;

/// Fails when it is full. A symbol can refer to its own parts, and so stand for gigabytes.
struct Limited(String);

impl Write for Limited {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.floor_char_boundary(MAX_NAME_BYTES.saturating_sub(self.0.len()));
        self.0.push_str(&text[..fits]);
        if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Without Rust's hash and C++'s parameters. Any other symbol stays as it is.
pub fn demangle(symbol: String) -> String {
    let is_mangled = symbol.starts_with("_Z") || symbol.starts_with("_R");
    if !is_mangled && symbol.len() <= MAX_NAME_BYTES {
        return symbol;
    }
    let mut name = Limited(String::new());
    let written = if let Some(rust) =
        rustc_demangle::try_demangle(&symbol).ok().filter(|_| is_mangled)
    {
        write!(name, "{rust:#}")
    } else if let Some(cpp) = is_mangled.then(|| Symbol::new(symbol.as_bytes()).ok()).flatten() {
        cpp.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type())
    } else {
        name.write_str(&symbol)
    };
    match written {
        Ok(()) => name.0,
        Err(_) if name.0.len() + 4 > MAX_NAME_BYTES => name.0 + "…",
        Err(_) => symbol,
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("_ZN4shop4Cart3addEi", "shop::Cart::add"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZN4shop3add17h0123456789abcdefE", "shop::add"),
            ("_RNvCs1234_4shop3add", "shop::add"),
            ("main.(*Cart).Add", "main.(*Cart).Add"),
            ("_Znonsense", "_Znonsense"),
            ("i", "i"),
        ] {
            assert_eq!(demangle(symbol.into()), name);
        }
        assert_eq!(demangle("é".repeat(2000)), "é".repeat(512) + "…");
    }
}
