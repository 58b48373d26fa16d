//! Time zones: the system's tzdata, or a bundled copy. The only file that knows `jiff`.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{env, fmt, fs};

use chrono::{DateTime, FixedOffset, Offset, Utc};
use jiff::Timestamp;
use jiff::tz::{self, AmbiguousOffset, TimeZone, TimeZoneDatabase};

use super::spelling::nearest;
use super::{Time, stable_hash};

/// A named set of rules for local time. Zones that were asked for in the same way, and have the
/// same name, are equal.
#[derive(Clone)]
pub struct Zone(Arc<NamedZone>);

#[derive(Clone)]
struct NamedZone {
    name: String,
    tz: TimeZone,
    /// It stands for the system's zone, which may become another.
    is_system: bool,
    /// For a file whose name is not known: its last line, which has its present rules.
    unnamed_rules: Option<u64>,
}

const LOCALTIME: &str = "/etc/localtime";
/// The name of a zone that was read from a copy of its file.
const UNNAMED: &str = "local";

/// The instants, in Unix seconds, at which a zone's clocks show some local time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LocalResult {
    Once(i64),
    /// The clocks jump over the local time, at this instant.
    Skipped(i64),
    Twice(i64, i64),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ZoneError {
    #[error("unknown time zone `{name}`: {}", advice(name))]
    Unknown { name: String },
    #[error("the TZ variable names an unknown time zone, `{name}`: {}", advice(name))]
    UnknownInVariable { name: String },
}

impl ZoneError {
    /// What to write instead.
    pub fn advice(&self) -> String {
        let (Self::Unknown { name } | Self::UnknownInVariable { name }) = self;
        advice(name)
    }
}

fn advice(name: &str) -> String {
    let database = TimeZoneDatabase::bundled();
    let names: Vec<String> = database.available().map(|name| name.as_str().to_owned()).collect();
    let city = format!("/{}", name.trim().replace(' ', "_").to_lowercase());
    let names = names.iter().map(String::as_str);
    let of_city = names.clone().find(|name| name.to_lowercase().ends_with(&city));
    match of_city.or_else(|| nearest(name, names.filter(|name| name.contains('/')))) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "write an IANA name, such as `Europe/Berlin` or `UTC`".to_owned(),
    }
}

impl Zone {
    pub fn utc() -> Self {
        static UTC: LazyLock<Zone> = LazyLock::new(|| Zone::new("UTC", TimeZone::UTC));
        UTC.clone()
    }

    /// The zone of the `TZ` variable or else of `/etc/localtime`; UTC if there is neither.
    pub fn system() -> Result<Self, ZoneError> {
        let zone = Self::find_system()?;
        Ok(Self(Arc::new(NamedZone { is_system: true, ..NamedZone::clone(&zone.0) })))
    }

    fn find_system() -> Result<Self, ZoneError> {
        let Some(variable) = env::var_os("TZ") else {
            return Ok(Self::from_file(Path::new(LOCALTIME)).unwrap_or_else(Self::utc));
        };
        let variable = variable.to_string_lossy();
        let name = variable.strip_prefix(':').unwrap_or(&variable);
        let zone = match name {
            "" => Some(Self::utc()),
            path if path.starts_with('/') => Self::from_file(Path::new(path)),
            _ => Self::named(name)
                .ok()
                .or_else(|| Some(Self::new(name, TimeZone::posix(name).ok()?))),
        };
        zone.ok_or_else(|| ZoneError::UnknownInVariable { name: name.to_owned() })
    }

    /// The zone that people read times in. With a mistyped `TZ` it is UTC, so output still works.
    pub fn for_display() -> Self {
        Self::system().unwrap_or_else(|_| Self::utc())
    }

    /// The zone with this IANA name, in any letter case.
    ///
    /// `jiff`'s own look-up is avoided: it first lists the whole zoneinfo tree, and keeps the list.
    pub fn named(name: &str) -> Result<Self, ZoneError> {
        let name = name.trim();
        if is_utc(name) {
            return Ok(Self::utc());
        }
        let bundled = || {
            let tz = TimeZoneDatabase::bundled().get(name).ok()?;
            let spelled = tz.iana_name()?.to_owned();
            Self::installed(&spelled).or_else(|| Some(Self::new(&spelled, tz)))
        };
        Self::installed(name)
            .or_else(bundled)
            .ok_or_else(|| ZoneError::Unknown { name: name.to_owned() })
    }

    fn new(name: &str, tz: TimeZone) -> Self {
        Self(Arc::new(NamedZone {
            name: name.to_owned(),
            tz,
            is_system: false,
            unnamed_rules: None,
        }))
    }

    fn installed(name: &str) -> Option<Self> {
        Self::read(name, &installed_path(name)?)
    }

    fn from_file(path: &Path) -> Option<Self> {
        let target = fs::read_link(path).unwrap_or_else(|_| path.to_owned());
        let name = target.to_str().and_then(|target| target.rsplit_once("zoneinfo/"));
        let zone = Self::read(name.map_or(UNNAMED, |(_, name)| name), path)?;
        // A container often has its host's zone mounted over the file that the link names.
        match (is_utc(zone.name()), zone.0.tz.preceding(Timestamp::MAX).next()) {
            (true, None) => Some(Self::utc()),
            (true, Some(_)) => Self::read(UNNAMED, path),
            (false, _) => Some(zone.clone()),
        }
    }

    fn read(name: &str, path: &Path) -> Option<Self> {
        let data = path.is_file().then(|| fs::read(path))?.ok()?;
        let tz = TimeZone::tzif(name, &data).ok()?;
        // Unlike the rest of the file, that line stays the same from one tzdata to the next.
        let footer =
            data.strip_suffix(b"\n").and_then(|it| it.rsplit(|&byte| byte == b'\n').next());
        let rules = footer.filter(|footer| !footer.is_empty()).unwrap_or(&data);
        let unnamed_rules = (name == UNNAMED).then(|| stable_hash(&[rules]));
        Some(Self(Arc::new(NamedZone {
            name: name.to_owned(),
            tz,
            is_system: false,
            unnamed_rules,
        })))
    }

    /// The zone as the system has it now, if that is another or has other rules.
    pub fn updated(&self) -> Option<Self> {
        let now = if self.0.is_system { Self::system() } else { Self::named(self.name()) };
        now.ok().filter(|now| now.name() != self.name() || now.0.tz != self.0.tz)
    }

    /// The file that [`Self::updated`] would read, which need not exist.
    pub fn file(&self) -> Option<PathBuf> {
        let variable = env::var_os("TZ").map(|it| it.to_string_lossy().into_owned());
        let name = match &variable {
            _ if !self.0.is_system => self.name(),
            None => LOCALTIME,
            Some(variable) => variable.strip_prefix(':').unwrap_or(variable),
        };
        match name {
            path if path.starts_with('/') => Some(path.into()),
            _ if is_utc(self.name()) => None,
            _ => installed_path(self.name()).filter(|path| path.exists()),
        }
    }

    /// What tells the zone from others of its name, which only a zone of no known name needs.
    pub fn unnamed_rules(&self) -> Option<u64> {
        self.0.unnamed_rules
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The first moment of a day, which is not midnight where daylight saving skips that.
    pub fn start_of(&self, date: chrono::NaiveDate) -> Time {
        let midnight = date.and_time(chrono::NaiveTime::MIN).and_utc();
        let (LocalResult::Once(second)
        | LocalResult::Skipped(second)
        | LocalResult::Twice(second, _)) = self.resolve(midnight.timestamp());
        DateTime::from_timestamp(second, 0).unwrap_or(midnight)
    }

    /// `time` as this zone's clocks show it.
    pub fn local(&self, time: Time) -> DateTime<FixedOffset> {
        let offset = FixedOffset::east_opt(self.offset_at(time.timestamp()) as i32);
        time.with_timezone(&offset.unwrap_or_else(|| Utc.fix()))
    }

    /// How many seconds the clocks are ahead of UTC at a Unix second.
    pub(super) fn offset_at(&self, second: i64) -> i64 {
        self.0.tz.to_offset(timestamp(second)).seconds().into()
    }

    /// The first Unix second after this one at which the rules change.
    pub(super) fn change_after(&self, second: i64) -> Option<i64> {
        self.0.tz.following(timestamp(second)).next().map(|change| change.timestamp().as_second())
    }

    /// When the clocks show a local time, which is counted in seconds as if it were UTC.
    pub(super) fn resolve(&self, civil: i64) -> LocalResult {
        let local = tz::Offset::UTC.to_datetime(timestamp(civil));
        let under = |offset: tz::Offset| civil - i64::from(offset.seconds());
        match self.0.tz.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => LocalResult::Once(under(offset)),
            AmbiguousOffset::Fold { before, after } => {
                LocalResult::Twice(under(before), under(after))
            }
            AmbiguousOffset::Gap { before, after } => {
                LocalResult::Skipped(self.change_after(under(after)).unwrap_or(under(before)))
            }
        }
    }
}

fn installed_path(name: &str) -> Option<PathBuf> {
    let folder = env::var_os("TZDIR").map_or_else(|| "/usr/share/zoneinfo".into(), PathBuf::from);
    (!name.starts_with('/') && !name.contains('.')).then(|| folder.join(name))
}

fn is_utc(name: &str) -> bool {
    ["UTC", "Etc/UTC"].iter().any(|utc| utc.eq_ignore_ascii_case(name))
}

fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    })
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.0.is_system == other.0.is_system
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
