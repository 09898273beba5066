//! Facts about this machine as a whole.

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn kernel_is_older_than(version: [u32; 2]) -> bool {
    kernel_release().split(['.', '-']).take(2).map(|it| it.parse().unwrap_or(0)).lt(version)
}

pub fn cpu_model_name() -> Option<String> {
    model_name(&std::fs::read_to_string("/proc/cpuinfo").ok()?)
}

/// Since it booted, on all CPUs.
pub(crate) fn context_switches() -> Option<u64> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    stat.lines().find_map(|line| line.strip_prefix("ctxt ")?.parse().ok())
}

fn model_name(cpuinfo: &str) -> Option<String> {
    let field = |name| crate::cpu_model::cpuinfo_field(cpuinfo, name);
    // Arm kernels give numbers in place of a name.
    let arm = || {
        Some(format!("Arm implementer {} part {}", field("CPU implementer")?, field("CPU part")?))
    };
    field("model name").map(str::to_owned).or_else(arm)
}

#[cfg(test)]
mod tests {
    use super::model_name;

    #[test]
    fn both_architectures_have_a_model_name() {
        assert_eq!(model_name("model\t\t: 1\nmodel name\t: AMD EPYC\n").unwrap(), "AMD EPYC");
        let arm = model_name("CPU implementer\t: 0x41\nCPU part\t: 0xd0c\n");
        assert_eq!(arm.unwrap(), "Arm implementer 0x41 part 0xd0c");
    }
}
