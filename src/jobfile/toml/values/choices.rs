//! Values that are one of a few words, in any letter case.

use schemars::{Schema, SchemaGenerator, json_schema};
use taskpool::Workload;

use crate::job::{Log, MailOn, OnShutdown, Scope, StopSignal, WebhookFormat};
use crate::jobfile::source::FileFormat;
use crate::jobfile::toml::table::{Context, Item, Value, ValueError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OverlapMode {
    Skip,
    Queue,
    Replace,
    Allow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CatchUpMode {
    None,
    Latest,
    All,
}

macro_rules! choices {
    ($($type:ty { $($word:literal $(| $alias:literal)* => $variant:ident),+ })+) => {$(
        impl Value for $type {
            fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
                let text = item.get_ref().as_str().unwrap_or_default().trim();
                $(if [$word $(, $alias)*].iter().any(|word| word.eq_ignore_ascii_case(text)) {
                    return Ok(Self::$variant);
                })+
                Err(format!("write one of \"{}\"", [$($word),+].join("\", \"")).into())
            }

            fn schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string", "enum": [$($word $(, $alias)*),+] })
            }
        }
    )+};
}

choices! {
    OverlapMode { "skip" => Skip, "queue" => Queue, "replace" => Replace, "allow" => Allow }
    CatchUpMode { "none" => None, "latest" => Latest, "all" => All }
    OnShutdown { "wait" => Wait, "stop" => Stop }
    Workload { "cpu" => CpuBound, "io" => IoBound }
    Log { "all" => All, "raw" => Raw, "failures" => Failures, "none" => None }
    MailOn { "all" => All, "output" => Output, "failure" => Failure }
    FileFormat {
        "toml" => Toml,
        "crontab" => Crontab,
        "system-crontab" => SystemCrontab,
        "supercronic" => Supercronic
    }
    Scope { "cluster" => Cluster, "host" => Host }
    WebhookFormat {
        "auto" => Auto,
        "json" => Json,
        "slack" => Slack,
        "discord" => Discord,
        "teams" => Teams,
        "google_chat" => GoogleChat,
        "ntfy" => Ntfy
    }
    StopSignal {
        "TERM" | "SIGTERM" => Term,
        "INT" | "SIGINT" => Int,
        "HUP" | "SIGHUP" => Hup,
        "QUIT" | "SIGQUIT" => Quit,
        "USR1" | "SIGUSR1" => Usr1,
        "USR2" | "SIGUSR2" => Usr2,
        "WINCH" | "SIGWINCH" => Winch,
        "ABRT" | "SIGABRT" => Abrt,
        "KILL" | "SIGKILL" => Kill
    }
}

impl Value for bool {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        Ok(item.get_ref().as_bool().ok_or("write true or false, without quotes")?)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<bool>()
    }
}
