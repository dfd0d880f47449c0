//! kube-proxy's table in one nftables family.

use std::io;

use super::tool;

/// The table with empty chains, or nothing if there is none. It is quick at any size.
pub fn chains(family: &str) -> String {
    own_table(&tool::list("nft", &["list", "chains", family]), family).unwrap_or_default().to_owned()
}

fn own_table<'a>(listing: &'a str, family: &str) -> Option<&'a str> {
    listing.split_inclusive("\n}\n").find(|table| table.starts_with(&format!("table {family} kube-proxy {{")))
}

/// With 10,000 Services this takes seconds, and `nft` starts over whenever anyone writes a rule.
pub fn table(family: &str) -> io::Result<String> {
    tool::run("nft", &["--stateless", "list", "table", family, "kube-proxy"], "")
}

/// In one transaction, and only if there is a `table` to speak of.
pub fn replace(family: &str, table: &str, replacement: &str) -> io::Result<()> {
    let script = format!("add table {family} kube-proxy\ndelete table {family} kube-proxy\n{replacement}");
    tool::apply("nft", &["-f", "-"], if table.is_empty() { "" } else { &script })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_programs_tables_are_left_out() {
        let table = |name| format!("table ip {name} {{\n\tchain a {{\n\t\ttype nat hook output;\n\t}}\n}}\n");
        let others = table("nat") + "table ip empty {\n}\n" + &table("kube-proxy-2");
        assert_eq!(own_table(&others, "ip"), None);
        let all = others + &table("kube-proxy") + &table("calico");
        assert_eq!(own_table(&all, "ip"), Some(table("kube-proxy").as_str()));
    }
}
