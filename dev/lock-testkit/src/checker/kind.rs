//! The kinds of fault.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(super) enum Kind {
    KillClient,
    PauseClient,
    Delay,
    Cut,
    Swallow,
    HoldBack,
    BlockSubscriber,
    PauseServer,
    RestartServer,
    WipeServer,
    Flush,
    Evict,
    KillLeader,
    PromoteLagging,
    IsolateMember,
    FreezeStore,
}

impl Kind {
    pub(super) const OF_PROCESSES: [Kind; 2] = [Self::KillClient, Self::PauseClient];
    pub(super) const OF_NETWORKS: [Kind; 4] =
        [Self::Delay, Self::Cut, Self::Swallow, Self::HoldBack];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::KillClient => "kill client",
            Self::PauseClient => "pause client",
            Self::Delay => "delay",
            Self::Cut => "cut",
            Self::Swallow => "swallow",
            Self::HoldBack => "hold back",
            Self::BlockSubscriber => "block subscriber",
            Self::PauseServer => "pause server",
            Self::RestartServer => "restart server",
            Self::WipeServer => "restart server empty",
            Self::Flush => "flush",
            Self::Evict => "evict",
            Self::KillLeader => "kill leader",
            Self::PromoteLagging => "promote lagging",
            Self::IsolateMember => "isolate member",
            Self::FreezeStore => "freeze store",
        })
    }
}
