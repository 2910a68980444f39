// The descriptors of one peer's completion channels, which this process signals.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "link/arm_word.hpp"
#include "os/descriptor.hpp"

namespace pinbell::link {

class RemoteChannels {
public:
    /// Held once for each descriptor, so that its use_count() counts those of all peers.
    using QuotaToken = std::shared_ptr<const void>;

    /// Ignores the channel if the process already uses a sixteenth of RLIMIT_NOFILE for them.
    void add_channel(uint32_t channel_id, os::Descriptor eventfd, const QuotaToken& quota);
    void remove_channel(uint32_t channel_id);
    void clear();

    /// Claims `word`, whose value was `armed`, and signals its channel. Returns false if the
    /// channel's descriptor is missing, so that the peer's progress thread must raise the event.
    bool signal_channel(ArmWord& word, ArmWord::Value armed);

private:
    struct Channel {
        os::Descriptor eventfd;
        QuotaToken quota;
    };

    std::shared_ptr<const Channel> find_channel(uint32_t channel_id);

    std::mutex lock_;  // guards channels_
    std::map<uint32_t, std::shared_ptr<const Channel>> channels_;
};

}  // namespace pinbell::link
