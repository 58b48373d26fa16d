//! Time zones: the system's tzdata, or a bundled copy. The only file that knows `jiff`.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{env, fmt, fs};

use chrono::{DateTime, FixedOffset, Offset, Utc};
use jiff::Timestamp;
use jiff::tz::{self, AmbiguousOffset, TimeZone, TimeZoneDatabase};

use super::Time;
use super::spelling::nearest;

/// A named set of rules for local time. Zones with the same name are equal.
#[derive(Clone)]
pub struct Zone(Arc<NamedZone>);

struct NamedZone {
    name: String,
    tz: TimeZone,
}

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
        let Some(variable) = env::var_os("TZ") else {
            return Ok(Self::from_file(Path::new("/etc/localtime")).unwrap_or_else(Self::utc));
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
        Self(Arc::new(NamedZone { name: name.to_owned(), tz }))
    }

    fn installed(name: &str) -> Option<Self> {
        if name.starts_with('/') || name.contains('.') {
            return None;
        }
        let folder =
            env::var_os("TZDIR").map_or_else(|| "/usr/share/zoneinfo".into(), PathBuf::from);
        Self::read(name, &folder.join(name))
    }

    fn from_file(path: &Path) -> Option<Self> {
        let target = fs::read_link(path).unwrap_or_else(|_| path.to_owned());
        let name = target.to_str().and_then(|target| target.rsplit_once("zoneinfo/"));
        let zone = Self::read(name.map_or("local", |(_, name)| name), path)?;
        // A container often has its host's zone mounted over the file that the link names.
        Some(match (is_utc(zone.name()), zone.0.tz.preceding(Timestamp::MAX).next()) {
            (true, None) => Self::utc(),
            (true, Some(_)) => Self::new("local", zone.0.tz.clone()),
            (false, _) => zone.clone(),
        })
    }

    fn read(name: &str, path: &Path) -> Option<Self> {
        let data = path.is_file().then(|| fs::read(path))?.ok()?;
        Some(Self::new(name, TimeZone::tzif(name, &data).ok()?))
    }

    pub fn name(&self) -> &str {
        &self.0.name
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
        self.name() == other.name()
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
