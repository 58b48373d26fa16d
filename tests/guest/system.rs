//! The service in place of Debian's cron.

use crate::machine::Guest;
use crate::service::TASKPOOL;

const SENDMAIL: &str = "#!/bin/sh\n{ echo \"$*\"; cat; } >>/tmp/mail.$(id -un)\n";

const PACKAGED: &str = "\
@reboot root echo >>/root/boots
* * * * * alice env | grep -v ^TASKPOOL_ | sort >/tmp/env.new && mv /tmp/env.new /tmp/env
";

#[test]
#[ignore = "needs a guest"]
fn it_takes_over_from_cron() {
    let mut guest = Guest::with_package();
    guest.write("/usr/sbin/sendmail", SENDMAIL);
    guest.write("/etc/cron.d/app", PACKAGED);
    guest.write("/etc/cron.d/app.dpkg-old", PACKAGED);
    guest.write("/etc/environment", "http_proxy=\"http://proxy:3128\"\nPATH=/opt/bin:/usr/bin\n");
    guest.write("/etc/default/locale", "LANG=C.UTF-8\n");
    guest.sh("chmod 755 /usr/sbin/sendmail; useradd -m alice; systemctl enable --now cron");
    let under_cron = guest.until("cat /tmp/env");
    let boots = |guest: &Guest| guest.sh("wc -l </root/boots");
    assert_eq!(boots(&guest), "1");

    let listed = guest.sh("taskpool check --system");
    assert!(listed.contains("\ncrontab.daily-") && listed.contains("\napp.env-"), "{listed}");
    guest.sh(
        "printf 'TASKPOOL_SYSTEM=1\\nTASKPOOL_FILE=/etc/crontab\\n' >>/etc/taskpool/environment",
    );
    guest.try_sh("systemctl start taskpool").with_status(1);
    assert!(guest.journal().contains("cron is running"));
    guest.sh("systemctl disable --now cron; rm /tmp/env; systemctl enable --now taskpool");
    // Debian's cron leaves out `USER`, which cronie sets and we set too.
    let expected = under_cron.replace("SHELL=/bin/sh\n", "SHELL=/bin/sh\nUSER=alice\n");
    assert_eq!(guest.until("cat /tmp/env"), expected);
    let second_cron = guest.try_sh("timeout 60 cron -f").with_status(1);
    assert!(second_cron.stderr.contains("can't lock"), "{second_cron:?}");

    guest.sh("echo '0 0 1 1 * whoami' | runuser -u alice crontab -");
    let job = guest.until(&format!("{TASKPOOL} status | grep -o 'alice.whoami-[0-9a-f]*'"));
    guest.sh(&format!("{TASKPOOL} trigger --wait {job}"));
    let mail = guest.until("grep -qx alice /tmp/mail.alice; cat /tmp/mail.alice");
    assert!(mail.starts_with("-i -- alice\n"), "{mail}");
    guest.sh("crontab -u alice -r");
    guest.until(&format!("! {TASKPOOL} status | grep {job}"));
    assert!(!guest.journal().contains("degraded"));

    guest.sh("systemctl restart taskpool");
    assert_eq!(boots(&guest), "1");
    guest.power_cycle("2035-06-02T12:00:00");
    guest.until("test $(wc -l </root/boots) = 2");
}
