//! Reads the main file and every file that comes with it, and makes one set of jobs of them.

use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::collector::{Collector, Purpose};
use super::crontab::{self, Observer};
use super::diagnostics::{Diagnostics, Severity};
use super::discovery::{Dependencies, Found, UnreadableFolder, has_wildcard};
use super::error::LoadError;
use super::input::{InputFile, Origin, is_toml};
use super::link;
use super::parsed::{Contribution, ParsedFile};
use super::permissions::MainOwner;
use super::source::{FileFormat, Source};
use super::system::{SystemCrontabs, cron_environment};
use super::toml::{self, MainFile};
use crate::job::{Env, FileSettings, JobSet, Settings};
use crate::schedule::Time;

/// The jobs of all files, and what is to be said about them.
pub struct Loaded {
    pub jobs: Arc<JobSet>,
    /// What is valid but probably a mistake.
    pub notes: Diagnostics,
    /// Files besides the main one that have errors. Their jobs are as before, or left out.
    pub bad_files: Vec<BadFile>,
    /// How many files were read, good or bad.
    pub file_count: usize,
    /// What the main file's `[defaults]` say, for alerts that concern no job.
    pub defaults: Option<Settings>,
}

pub struct BadFile {
    pub name: String,
    pub errors: Diagnostics,
    /// That is its only error, and another load follows when it is closed.
    pub is_being_written: bool,
}

impl Loaded {
    /// The notes, one line each and only a few.
    pub fn warnings(&self) -> Vec<String> {
        self.notes.summary()
    }

    /// Turns an error in any file into an error of the whole.
    pub fn strict(self) -> Result<Self, LoadError> {
        match self.bad_files.is_empty() {
            true => Ok(self),
            false => {
                Err(LoadError::Invalid(self.bad_files.into_iter().map(|it| it.errors).collect()))
            }
        }
    }
}

/// Loads one source again and again, and remembers which file gave which jobs.
#[derive(Clone)]
pub struct Loader {
    source: Source,
    contributions: Vec<Contribution>,
    dependencies: Dependencies,
    /// The absolute paths of files that are not to be read yet.
    pub being_written: Vec<PathBuf>,
}

impl Loader {
    pub fn new(source: Source) -> Self {
        let (contributions, dependencies, being_written) = Default::default();
        Self { source, contributions, dependencies, being_written }
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Takes `jobs` in place of the same jobs in older time zones.
    pub fn replace_jobs(&mut self, jobs: &Arc<JobSet>) {
        self.contributions.iter_mut().for_each(|part| part.set = Arc::clone(jobs));
    }

    /// Reads the jobs in order to run them. Only an error in the main file is an `Err`.
    pub fn load(&mut self, now: Time) -> Result<Loaded, LoadError> {
        self.load_with(None, Purpose::Run, now, &mut ())
    }

    /// What the latest load looked at, even if it failed.
    pub fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    /// `main_text` stands in for the content of the main file.
    pub(super) fn load_with(
        &mut self,
        main_text: Option<String>,
        purpose: Purpose,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Loaded, LoadError> {
        let mut pass = LoadPass {
            source: &self.source,
            previous: &self.contributions,
            being_written: &self.being_written,
            collector: Collector::new(&self.source, purpose, now),
            observer,
            main: MainFile::default(),
            files: Vec::new(),
            seen: FxHashSet::default(),
            notes: Vec::new(),
        };
        let result = pass.read_all(main_text);
        self.dependencies = std::mem::take(&mut pass.collector.dependencies);
        result?;
        let (loaded, contributions) = pass.finish(purpose)?;
        self.contributions = contributions;
        Ok(loaded)
    }
}

/// One load, while it is under way.
struct LoadPass<'a> {
    source: &'a Source,
    previous: &'a [Contribution],
    being_written: &'a [PathBuf],
    collector: Collector<'a>,
    observer: &'a mut dyn Observer,
    main: MainFile,
    files: Vec<ParsedFile>,
    /// So that a file which two patterns match is read once.
    seen: FxHashSet<PathBuf>,
    /// About files that were not read.
    notes: Vec<Diagnostics>,
}

impl LoadPass<'_> {
    fn read_all(&mut self, main_text: Option<String>) -> Result<(), LoadError> {
        let source = self.source;
        let system = source.system.then(|| SystemCrontabs::find(&mut self.collector.dependencies));
        // Cron's rules apply to its files even if the main file includes them too.
        let crons = system.iter().flat_map(|it| it.system.iter().chain(&it.spool)).flatten();
        self.seen.extend(crons.map(|path| identity(path)));
        if source.path.is_dir() {
            self.read_folder()?;
        } else if !source.system || !self.seen.contains(&identity(&source.path)) {
            self.read_main(main_text)?;
        }
        if let Some(crontabs) = system {
            self.read_system(crontabs);
        }
        Ok(())
    }

    fn read_main(&mut self, text: Option<String>) -> Result<(), LoadError> {
        let source = self.source;
        if source.is_system_only() {
            return Ok(());
        }
        let input = InputFile::new(source.path.clone(), source.format, Origin::Main);
        let text = text.map_or_else(|| self.text_of(&input), Ok)?;
        self.seen.extend([identity(&input.path)].into_iter().chain(input.path.canonicalize()));
        let (folder, origin) =
            (input.folder().to_owned(), Origin::Included(MainOwner::of(&input.path)));
        self.parse(input, text, &Env::default());
        for include in self.main.includes.clone() {
            let found = self.collector.dependencies.expand(&folder, &include.pattern);
            if found.is_empty() && has_wildcard(&include.pattern) && self.collector.is_checking() {
                let advice = "a file that appears later is read on a reload";
                self.files[0].notes.add(include.span, "this matches no file", advice);
            }
            self.read_unseen(found, include.format, origin);
        }
        Ok(())
    }

    fn read_folder(&mut self) -> Result<(), LoadError> {
        let source = self.source;
        for found in self.collector.dependencies.job_files_in(&source.path) {
            let path = found.map_err(|folder| LoadError::Unreadable {
                path: source.name(),
                cause: folder.cause,
            })?;
            let format = source.format.filter(|_| !is_toml(&path));
            self.read_unseen(vec![Ok(path)], format, Origin::Folder(MainOwner::of(&source.path)));
        }
        Ok(())
    }

    fn read_system(&mut self, crontabs: SystemCrontabs) {
        let variables = cron_environment(&mut self.collector.dependencies);
        let (env, origin) = (Env::default().with(variables), Origin::System(crontabs.flavour));
        for found in crontabs.system {
            self.read(found, Some(FileFormat::SystemCrontab), origin, &env);
        }
        for found in crontabs.spool {
            self.read(found, Some(FileFormat::Crontab), origin, &env);
        }
        let misnamed = crontabs.misnamed.into_iter().flatten();
        for path in misnamed.filter(|path| !self.seen.contains(&identity(path))) {
            let message = format!(
                "{} is not run: Debian's cron takes only names of letters, digits, `_` and `-`",
                path.display()
            );
            self.notes.push(Diagnostics::of_whole_file(Severity::Note, message));
        }
    }

    fn read_unseen(&mut self, found: Vec<Found>, format: Option<FileFormat>, origin: Origin) {
        for found in found {
            if found.as_ref().map_or(true, |path| self.seen.insert(identity(path))) {
                self.read(found, format, origin, &Env::default());
            }
        }
    }

    /// Reads a file besides the main one. `env` is what a crontab's variables go on top of.
    fn read(&mut self, found: Found, format: Option<FileFormat>, origin: Origin, env: &Env) {
        let input = match found {
            Ok(path) => InputFile::new(path, format, origin),
            Err(folder) => return self.refuse_folder(&folder, origin),
        };
        match self.text_of(&input).and_then(|it| self.collector.admit(&input, it)) {
            Ok(text) => self.parse(input, text, env),
            Err(error) => self.files.push(ParsedFile::unreadable(input, error)),
        }
    }

    fn text_of(&mut self, input: &InputFile) -> Result<String, LoadError> {
        self.collector.dependencies.files.push(input.path.clone());
        match path::absolute(&input.path).is_ok_and(|path| self.being_written.contains(&path)) {
            true => Err(LoadError::BeingWritten { path: input.name() }),
            false => input.read(self.source),
        }
    }

    /// The files that were in it before are bad too, rather than gone.
    fn refuse_folder(&mut self, folder: &UnreadableFolder, origin: Origin) {
        let is_read = |path: &PathBuf| self.files.iter().any(|file| file.input.path == *path);
        let before = self.previous.iter().map(|part| &part.path);
        let inside = before.filter(|path| {
            Path::new(".").join(path).starts_with(Path::new(".").join(&folder.path))
        });
        let paths: Vec<_> = inside.chain([&folder.path]).filter(|it| !is_read(it)).collect();
        for path in paths {
            let input = InputFile::new(path.clone(), Some(FileFormat::Toml), origin);
            let cause = io::Error::other(folder.cause.to_string());
            let error = LoadError::Unreadable { path: input.name(), cause };
            self.files.push(ParsedFile::unreadable(input, error));
        }
    }

    fn parse(&mut self, input: InputFile, text: String, env: &Env) {
        let collector = &mut self.collector;
        self.observer.file(&input);
        let mut settings = FileSettings::default();
        match input.dialect {
            Some(dialect) => crontab::read(&text, &input, dialect, env, collector, self.observer),
            None if input.origin == Origin::Main => {
                self.main = toml::read_main(&text, &absolute(input.folder()), collector);
                settings = self.main.settings.clone();
            }
            None => toml::read_included(&text, &absolute(input.folder()), &self.main, collector),
        }
        self.files.push(collector.finish_file(input, text, settings));
    }

    fn finish(self, purpose: Purpose) -> Result<(Loaded, Vec<Contribution>), LoadError> {
        let Self { source, previous, main, mut files, mut notes, .. } = self;
        let previous: FxHashMap<_, _> = previous.iter().map(|part| (&part.path, part)).collect();
        for file in &mut files {
            file.previous = previous.get(&file.input.path).map(|&part| part.clone());
        }
        link::check(&mut files, purpose);
        let is_main = |file: &ParsedFile| file.input.origin == Origin::Main;
        // Where files can come and go, there may be none for now.
        let is_alone =
            files.first().is_some_and(is_main) && main.includes.is_empty() && !source.system;
        if is_alone && files[0].jobs.len() == 0 && !files[0].is_bad() {
            let advice = "add one; `taskpool init` writes an example";
            files[0].errors.add(0..0, "the file has no jobs", advice);
        }
        let is_main_bad = files.iter().any(|file| is_main(file) && file.is_bad());
        let mut parts: Vec<_> = files.iter().filter_map(ParsedFile::contribution).collect();
        let is_partial = parts.len() < files.len();
        let (file_count, mut bad_files) = (files.len(), Vec::new());
        for file in files {
            let name = file.input.name();
            let is_being_written = matches!(file.read_error, Some(LoadError::BeingWritten { .. }));
            let errors = match file.read_error {
                Some(error) => error.into_diagnostics(),
                None if file.errors.is_empty() => {
                    notes.push(file.notes.build(Severity::Note, &name, &file.text));
                    continue;
                }
                None => file.errors.build(Severity::Error, &name, &file.text),
            };
            bad_files.push(BadFile { name, errors, is_being_written });
        }
        if is_main_bad {
            return Err(LoadError::Invalid(bad_files.into_iter().map(|it| it.errors).collect()));
        }
        let jobs = match &parts[..] {
            [only] if is_alone => Arc::clone(&only.set),
            _ => link::merge(&mut parts, FileSettings { is_partial, ..main.settings.clone() }),
        };
        let (notes, defaults) = (notes.into_iter().collect(), main.default_settings());
        Ok((Loaded { jobs, notes, bad_files, file_count, defaults }, parts))
    }
}

fn absolute(folder: &Path) -> PathBuf {
    path::absolute(Path::new(".").join(folder)).unwrap_or_default().components().collect()
}

/// The same for every way to spell a file's folder. Two links to one file are two files, as in cron.
fn identity(path: &Path) -> PathBuf {
    let folder = absolute(path.parent().unwrap_or(path));
    folder.canonicalize().unwrap_or(folder).join(path.file_name().unwrap_or_default())
}
