//! The security profiles that this process runs under, to name the one that refuses something.

use rustix::io::Errno;

use crate::{Problem, Reason, read_trimmed};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Confinement {
    seccomp: bool,
    selinux_type: Option<String>,
    apparmor_profile: Option<String>,
}

/// What was refused.
#[derive(Clone, Copy)]
pub(crate) enum Refused {
    /// A system call, with its error where that is known.
    Call(Option<Errno>),
    File,
}

impl Confinement {
    pub fn current() -> Self {
        let read = |file| read_trimmed(format!("/proc/self/{file}")).unwrap_or_default();
        Self::parse(&read("status"), &read("attr/current"), &read("attr/apparmor/current"))
    }

    /// SELinux has no file of its own, and its context is `user:role:type:level`.
    fn parse(status: &str, context: &str, apparmor: &str) -> Self {
        let is_confined = |it: &&str| it.ends_with("_t") && !["spc_t", "unconfined_t"].contains(it);
        let selinux_type = context.trim_end_matches('\0').split(':').nth(2).filter(is_confined);
        Self {
            seccomp: status.lines().any(|it| it.split_whitespace().eq(["Seccomp:", "2"])),
            selinux_type: selinux_type.map(Into::into),
            apparmor_profile: apparmor.strip_suffix(" (enforce)").map(Into::into),
        }
    }

    /// Each profile that could be the cause, with its remedy. Runtimes' seccomp profiles answer
    /// with EPERM or ENOSYS, and the security modules with EACCES or by withholding a capability.
    fn suspects(&self, refused: Refused) -> Vec<(String, &'static str)> {
        let errno = if let Refused::Call(errno) = refused { errno } else { Some(Errno::ACCESS) };
        let seccomp = (self.seccomp && errno != Some(Errno::ACCESS)).then(|| {
            let remedy = "Name a profile that allows perf_event_open and bpf in the chart's agent.seccompProfile.";
            ("the seccomp profile".into(), remedy)
        });
        let may_be_module = errno.is_none_or(|it| it == Errno::ACCESS);
        let selinux = self.selinux_type.iter().filter(|_| may_be_module).map(|name| {
            let remedy = "See `ausearch -m avc` on the node, and set the chart's agent.seLinuxOptions.type to spc_t.";
            (format!("SELinux (type {name})"), remedy)
        });
        let apparmor = self.apparmor_profile.iter().filter(|_| may_be_module).map(|name| {
            let remedy = "See DENIED in the node's kernel log, and name another profile in the chart's agent.appArmorProfile.";
            (format!("AppArmor (profile {name})"), remedy)
        });
        selinux.chain(seccomp).chain(apparmor).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.suspects(Refused::Call(None)).into_iter().map(|it| it.0).collect()
    }

    /// Explains why a process that has the capabilities may not `act`, if a profile could be why.
    pub(crate) fn blame(&self, act: &str, refused: Refused) -> Option<Problem> {
        let (names, remedies): (Vec<_>, Vec<_>) = self.suspects(refused).into_iter().unzip();
        let message = format!("may not {act}: {} refuses it", names.join(" or "));
        (!names.is_empty())
            .then(|| Problem::new(Reason::PermissionDenied, message, remedies.join(" ")))
    }
}

/// Explains an error on a file that root could otherwise use.
pub(crate) fn blame_for_file(act: &str, error: &std::io::Error) -> Option<Problem> {
    let is_denied = Errno::from_io_error(error) == Some(Errno::ACCESS);
    (is_denied && rustix::process::geteuid().is_root())
        .then(|| Confinement::current().blame(act, Refused::File))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_tells_which_profile_refused() {
        let filtered = "NoNewPrivs:\t1\nSeccomp:\t2\nSeccomp_filters:\t1";
        let openshift =
            Confinement::parse(filtered, "system_u:system_r:container_t:s0:c1,c2\0", "");
        let profile = "cri-containerd.apparmor.d (enforce)";
        let ubuntu = Confinement::parse(filtered, profile, profile);
        let cause = |it: &Confinement, refused| it.blame("x", refused).map(|it| it.message);
        for (confinement, refused, expected) in [
            (&openshift, Refused::Call(Some(Errno::ACCESS)), "SELinux (type container_t)"),
            (&openshift, Refused::Call(Some(Errno::NOSYS)), "the seccomp profile"),
            (&openshift, Refused::Call(None), "SELinux (type container_t) or the seccomp profile"),
            (&ubuntu, Refused::Call(Some(Errno::PERM)), "the seccomp profile"),
            (&ubuntu, Refused::File, "AppArmor (profile cri-containerd.apparmor.d)"),
        ] {
            assert_eq!(
                cause(confinement, refused),
                Some(format!("may not x: {expected} refuses it"))
            );
        }
        let free = Confinement::parse("Seccomp:\t0", "system_u:system_r:spc_t:s0", "p (complain)");
        assert_eq!(cause(&free, Refused::Call(None)), None);
    }
}
