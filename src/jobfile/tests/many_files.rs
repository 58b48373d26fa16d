//! `include`, folders and spools, on real files.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{now, variables};
use crate::job::{Command, Dir, Job, JobSet};
use crate::jobfile::{self, FileFormat, LoadError, Loaded, Loader, Source};

/// A folder of files, and a loader of its `main.toml`.
struct Files {
    folder: tempfile::TempDir,
    loader: Loader,
}

impl Files {
    fn new(main: &str, others: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = Source { path: folder.path().join("main.toml"), ..Source::default() };
        let files = Self { folder, loader: Loader::new(source) };
        files.write("main.toml", main);
        others.iter().for_each(|(name, text)| files.write(name, text));
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn source(&self, name: &str) -> Source {
        Source { path: self.path(name), ..Source::default() }
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    #[track_caller]
    fn load(&mut self) -> Loaded {
        self.loader.load(now()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// The errors of the files that are left out, with paths from the folder.
    fn errors(&self, loaded: &Loaded) -> Vec<String> {
        let prefix = format!("{}/", self.folder.path().display());
        loaded.bad_files.iter().map(|file| file.errors.brief().replace(&prefix, "")).collect()
    }
}

const MAIN: &str = "include = 'd/*'\n";

fn manual(name: &str, keys: &str) -> String {
    format!("[jobs.{name}]\ncommand = 'true'\nmanual = true\n{keys}\n")
}

fn follower(name: &str, leader: &str) -> String {
    format!("[jobs.{name}]\ncommand = 'true'\nafter = '{leader}'\n")
}

/// Without the hash that ends a crontab job's name.
fn names(jobs: &Arc<JobSet>) -> Vec<String> {
    let stem = |job: Job| job.name().rsplit_once('-').map_or(job.name(), |it| it.0).to_owned();
    jobs.iter().map(stem).collect()
}

fn job(loaded: &Loaded, name: &str) -> Job {
    loaded.jobs.job(loaded.jobs.index_of(name).unwrap())
}

#[test]
fn patterns_find_each_file_once_and_pass_over_leftovers() {
    let main = "include = ['d/*', 'd/../d/a.toml', '*.toml', 'apps/*/jobs.toml', 'absent/*']";
    let mut files = Files::new(main, &[("d/b", "@daily ls"), ("d/a.toml", &manual("a", ""))]);
    files.write("apps/shop/jobs.toml", &manual("shop", ""));
    files.write("apps/blog/README", "");
    for name in ["a.toml~", ".a.toml", "#b#", "b.dpkg-old", "b.rpmsave", "b.ucf-dist", "sub/c"] {
        files.write(&format!("d/{name}"), "not a job");
    }
    let loaded = files.load();
    assert_eq!(files.errors(&loaded), [""; 0]);
    assert_eq!(names(&loaded.jobs), ["a", "b.ls", "shop"]);
}

#[test]
fn a_folder_gives_its_job_files_and_crontabs() {
    let others = [("d/a.toml", &*manual("a", "")), ("d/b.crontab", "@daily ls"), ("d/README", "x")];
    let files = Files::new("", &others);
    assert_eq!(names(&jobfile::check(&files.source("d"), now()).unwrap().jobs), ["a", "b.ls"]);
}

#[test]
fn defaults_are_layered_and_never_reach_a_crontab() {
    let main = "[defaults]\ntimeout = '1m'\nretries = 1\nenv = { A = 'main', B = 'main' }\nsecrets.S = 's'";
    let own = format!("[defaults]\nretries = 2\nenv.B = 'own'\n{}", manual("a", "env_file = 'e'"));
    let others = [("d/a.toml", &*own), ("d/b.toml", &manual("b", "")), ("d/c", "@daily ls")];
    let mut files = Files::new(&format!("{MAIN}{main}"), &others);
    let [a, b, c] = &files.load().jobs.iter().collect::<Vec<_>>()[..] else { panic!("three jobs") };
    assert_eq!(a.settings().stopping.timeout, Some(Duration::from_mins(1)));
    assert_eq!([a, b, c].map(|job| job.settings().retry.retries), [2, 1, 0]);
    assert_eq!(variables(a), [("A", "main"), ("B", "own")].into());
    let launch = &a.settings().launch;
    assert_eq!(launch.dir, Dir::Path(files.path("d").into()));
    assert_eq!(launch.env_file, Some(files.path("d/e")));
    assert_eq!(launch.secrets, [("S".to_owned(), files.path("s"))]);
    assert!(variables(c).is_empty() && c.settings().launch.secrets.is_empty());
}

#[test]
fn after_and_pools_reach_across_files_in_either_direction() {
    let main = format!("{MAIN}[pools.one]\nworkers = 1\n{}pool = 'two'", follower("m", "b"));
    let b = format!("[pools.two]\nworkers = 2\n{}", manual("b", "pool = 'one'"));
    let loaded = Files::new(&main, &[("d/a.toml", &follower("a", "m")), ("d/b.toml", &b)]).load();
    assert!(loaded.bad_files.is_empty());
    let workers =
        |name| loaded.jobs.file().pool(job(&loaded, name).settings().pool).unwrap().workers;
    assert_eq!([workers("m").get(), workers("b").get()], [2, 1]);
}

#[test]
fn only_the_main_file_includes_and_sets_retention() {
    let mut files = Files::new(MAIN, &[("d/a.toml", "include = 'x'\n[retention]")]);
    let loaded = files.load();
    assert_eq!(files.errors(&loaded)[0].matches("only the main file can have").count(), 2);
}

#[test]
fn a_name_that_is_used_twice_shows_both_places_and_stays_with_the_file_that_had_it() {
    let mut files = Files::new(MAIN, &[("d/b.toml", &manual("x", "description = 'b'"))]);
    files.load();
    files.write("d/a.toml", &format!("{}{}", manual("a", ""), manual("x", "")));
    let loaded = files.load();
    assert_eq!(
        files.errors(&loaded),
        ["d/a.toml:5:7: there is already a job `x`, in d/b.toml:1:7"]
    );
    assert_eq!(loaded.bad_files[0].errors.to_string().matches("| [jobs.x]").count(), 2);
    assert_eq!(job(&loaded, "x").settings().description.as_deref(), Some("b"));

    files.write("d/b.toml", "broken");
    assert_eq!(names(&files.load().jobs), ["x"]);
    files.write("d/b.toml", "");
    assert_eq!(names(&files.load().jobs), ["a", "x"]);
}

#[test]
fn a_bad_file_keeps_its_jobs_and_pools_while_the_others_change() {
    let a = format!("[pools.db]\nworkers = 3\n{}", manual("a", "pool = 'db'"));
    let mut files = Files::new(MAIN, &[("d/a.toml", &a), ("d/b.toml", &manual("b", ""))]);
    let before = job(&files.load(), "a");
    files.write("d/a.toml", "[jobs.a");
    for name in ["c", "d"] {
        files.write("d/b.toml", &format!("{}pool = 'db'", follower(name, "a")));
        let loaded = files.load();
        assert_eq!(names(&loaded.jobs), ["a", name]);
        assert_eq!(job(&loaded, "a").settings(), before.settings());
        assert_eq!(loaded.jobs.file().pools, before.set().file().pools);
        assert!(loaded.bad_files.len() == 1 && !loaded.jobs.file().is_partial);
    }
    assert!(matches!(
        jobfile::check(&files.source("main.toml"), now()),
        Err(LoadError::Invalid(_))
    ));
}

#[test]
fn a_follower_of_a_file_that_cannot_be_read_is_loaded_but_a_typing_slip_is_not() {
    let main = format!("{MAIN}{}pool = 'db'", follower("m", "a"));
    let mut files = Files::new(&main, &[("d/a.toml", "[jobs.")]);
    let loaded = files.load();
    assert_eq!((names(&loaded.jobs), job(&loaded, "m").pool()), (vec!["m".into()], Some("db")));

    files.write("d/a.toml", &format!("[pools.db]\nworkers = 1\n{}", manual("aa", "timout = '1s'")));
    assert!(
        files.loader.load(now()).err().unwrap().brief().contains("`after` names an unknown job")
    );
}

#[test]
fn a_cycle_is_blamed_on_the_change_that_closed_it() {
    let mut files =
        Files::new(MAIN, &[("d/a.toml", &manual("a", "")), ("d/b.toml", &follower("b", "a"))]);
    files.load();
    files.write("d/a.toml", &follower("a", "b"));
    let loaded = files.load();
    assert_eq!(files.errors(&loaded), ["d/a.toml:3:9: `after` forms a cycle"]);

    // Here only the earlier job of a bad file would close it.
    files.write("d/b.toml", "broken");
    let loaded = files.load();
    assert_eq!(files.errors(&loaded)[0], "d/a.toml:3:9: `after` forms a cycle");
    assert_eq!(job(&loaded, "a").schedule().describe(), "only when triggered");
}

#[test]
fn a_named_pipe_or_a_missing_file_holds_up_no_other() {
    let mut files = Files::new("include = ['d/*', 'gone.toml']", &[("d/a.toml", &manual("a", ""))]);
    rustix::fs::mkfifoat(rustix::fs::CWD, files.path("d/pipe"), 0o600.into()).unwrap();
    let loaded = files.load();
    let errors = files.errors(&loaded);
    assert!(
        errors[0].contains("not a regular file") && errors[1].starts_with("cannot read gone.toml")
    );
    assert_eq!(names(&loaded.jobs), ["a"]);
}

#[test]
fn an_include_can_name_its_dialect() {
    let mut files = Files::new(MAIN, &[("d/a", "@daily date +%F")]);
    assert!(files.load().bad_files[0].errors.to_string().contains("in `include`, that is { path"));
    files.write("main.toml", "include = { path = 'd/*', format = 'supercronic' }");
    assert_eq!(files.load().jobs.iter().next().unwrap().command(), Command::Script("date +%F"));
}

#[test]
fn among_many_files_a_job_is_named_by_its_file_and_its_main_program() {
    for (command, name) in [
        (r"test -x /usr/bin/app -a \! -d /run/x && perl -e 'sleep 9' && app -q renew", "app"),
        (
            "test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }",
            "app.daily",
        ),
        ("[ -x /lib/clean ] && if [ ! -d /run/x ]; then /lib/clean; fi", "app.clean"),
        ("nice -n 19 ionice -c3 flock -n /run/a.lock /opt/backup.sh hunter2", "app.backup"),
        ("TOKEN=hunter2 timeout 5m env K=hunter2 sudo -u joe python3.11 -u /opt/etl.py", "app.etl"),
        ("sh -c 'login hunter2'", "app.sh"),
        ("flock /run/a.lock -c 'login hunter2'", "app.flock"),
        ("> /var/log/hunter2", "app"),
    ] {
        let mut files = Files::new(MAIN, &[("d/app", &format!("@daily {command}"))]);
        assert_eq!(names(&files.load().jobs), [name], "{command}");
    }
}

#[test]
fn a_crontab_in_a_spool_runs_as_its_user_however_it_is_named() {
    for spool in ["var/spool/cron/crontabs", "var/spool/cron", "etc/crontabs"] {
        let file = format!("{spool}/nobody");
        let files = Files::new("include = 'linked/*'", &[(&file, "@daily root id")]);
        std::os::unix::fs::symlink(files.path(spool), files.path("linked")).unwrap();
        std::os::unix::fs::symlink(files.path(&file), files.path("link.toml")).unwrap();
        let sources =
            [&file, spool, "linked/nobody", "link.toml", "main.toml"].map(|it| files.source(it));
        let with_column = Source { format: Some(FileFormat::SystemCrontab), ..files.source(&file) };
        for source in sources.into_iter().chain([with_column]) {
            let job = jobfile::check(&source, now()).unwrap().jobs.iter().next().unwrap();
            assert_eq!(job.settings().launch.user.as_deref(), Some("nobody"), "{source:?}");
            assert!(jobfile::import(&source, now()).unwrap().text.contains("user = \"nobody\""));
        }
    }
}

#[test]
fn an_import_of_many_files_keeps_their_variables_apart() {
    let others = [
        ("d/a.crontab", "S=1\nA=1\n@daily ls"),
        ("d/b.crontab", "S=1\n@daily ls\nB=1\n@hourly ls"),
    ];
    let mut files = Files::new("", &others);
    files.write("main.toml", &jobfile::import(&files.source("d"), now()).unwrap().text);
    let originals = jobfile::load(&files.source("d"), now()).unwrap().jobs;
    let imported = files.load().jobs;
    assert_eq!(imported.len(), 3);
    for (a, b) in originals.iter().zip(imported.iter()) {
        assert_eq!((a.name(), variables(&a)), (b.name(), variables(&b)));
    }
}
