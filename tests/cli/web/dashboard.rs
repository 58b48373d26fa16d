//! The dashboard, in a browser.

use super::browser::{Browser, ENTER};
use super::{Site, TOKEN};
use crate::fixture::{Folder, Value};

const NAME: &str = "<img src=x onerror=alert(1)> &amp; #a/..";
const OUTPUT: &str = "</samp><script>alert(2)</script><img src=y>";

fn jobs() -> String {
    format!(
        "[jobs.'{NAME}']
         description = '<img src=z>'
         manual = true
         command = 'echo \"{OUTPUT}\"; until test -e go; do sleep 0.01; done; echo the end'
         [jobs.broken]
         initial_delay = '1ms'
         command = 'false'"
    )
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn an_operator_signs_in_runs_a_job_and_watches_its_output_as_text() {
    let (mut site, browser) = (Site::serving(&jobs()), Browser::start());
    browser.go_to(&site.link());
    browser.expect(".card.bad", "broken");
    assert_eq!(browser.evaluate("location.hash"), "");

    browser.type_into("body", "/");
    assert_eq!(browser.evaluate("document.activeElement.id"), "search");
    browser.type_into("#search", "ONERROR");
    browser.expect("tbody tr:only-child", NAME);
    browser.type_into("tbody button.trigger", ENTER);
    browser.expect(".card.busy", NAME);
    assert_eq!(browser.evaluate("document.activeElement.className"), "trigger");
    assert_eq!(browser.evaluate("document.querySelectorAll('img').length"), 0);

    browser.click("tbody .name a");
    browser.expect("h1", NAME);
    browser.expect(".output", OUTPUT);
    site.folder.write("go", "");
    browser.expect(".output", "the end");
    browser.expect(".run-list", "Succeeded");
    browser.expect("[aria-label=Duration]", "median");
    assert_eq!(browser.evaluate("document.querySelectorAll('img, script').length"), 1);

    browser.click("button.pause");
    site.daemon.next("paused", NAME);
    browser.click("button.resume");
    site.daemon.next("resumed", NAME);
    browser.click("nav a[href*=history]");
    browser.expect("table.history", NAME);

    site.daemon.shut_down();
    browser.expect(".banner", "does not answer");
    assert_eq!(browser.errors(), Vec::<Value>::new());
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn without_state_an_operator_types_the_token_and_can_run_and_cancel() {
    let mut site = Site::start(Folder::with_jobs(&jobs()), Some(TOKEN), &["--no-state"]);
    let browser = Browser::start();
    browser.go_to(&format!("http://{}/#token=wrong", site.address));
    browser.expect(".sign-in", "That token is not");
    browser.type_into("input[name=token]", &format!("{TOKEN}{ENTER}"));
    browser.expect("[aria-label=Workers]", "keeps no state");

    browser.click("tbody .name a[href*=onerror]");
    browser.click(".job button.trigger");
    site.daemon.next("started", NAME);
    browser.click(".job button.cancel:enabled");
    browser.confirm();
    browser.expect(".job .badge", "Cancelled");

    browser.click("[aria-label='Sign out']");
    browser.expect(".sign-in", "Sign in");
    assert_eq!(browser.evaluate("localStorage.length"), 0);
    assert_eq!(browser.errors(), Vec::<Value>::new());
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_job_that_is_removed_while_it_runs_has_its_page_its_output_and_cancel() {
    let (mut site, browser) = (Site::serving(&jobs()), Browser::start());
    site.folder.taskpool(&["trigger", NAME]).with_status(0);
    site.daemon.next("started", NAME);
    site.folder.write("jobs.toml", "[jobs.other]\nmanual = true\ncommand = 'true'");
    site.folder.taskpool(&["reload"]).with_status(0);

    browser.go_to(&site.link());
    browser.click("nav a[href*=history]");
    browser.click("table.history a[href*=onerror]");
    browser.expect(".job .badge", "Removed");
    browser.expect(".output", OUTPUT);
    browser.click(".job button.cancel:enabled");
    browser.confirm();
    browser.expect(".run-list", "Cancelled");
    assert_eq!(browser.evaluate("document.querySelectorAll('.job button:enabled').length"), 0);

    browser.evaluate("location.hash = 'view=job&job=othre'");
    browser.expect(".banner", "did you mean");
    assert_eq!(browser.errors(), Vec::<Value>::new());
}
