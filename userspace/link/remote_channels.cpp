#include "link/remote_channels.hpp"

#include <sys/resource.h>

#include <utility>

#include "os/events.hpp"
#include "os/log.hpp"

namespace pinbell::link {

void RemoteChannels::add_channel(uint32_t channel_id, os::Descriptor eventfd,
                                 const QuotaToken& quota) {
    constexpr rlim_t limit_divisor = 16;
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    if (std::cmp_greater(quota.use_count(), limit.rlim_cur / limit_divisor)) {
        return os::log_info(
            "this process holds {} completion channels of peers; to wake further ones without "
            "their progress thread, raise `ulimit -n` from {}",
            quota.use_count() - 1, limit.rlim_cur);
    }
    if (!os::is_anonymous_inode(eventfd)) return;
    auto channel = std::make_shared<const Channel>(std::move(eventfd), quota);
    const std::lock_guard guard(lock_);
    channels_[channel_id] = std::move(channel);
}

void RemoteChannels::remove_channel(uint32_t channel_id) {
    const std::lock_guard guard(lock_);
    channels_.erase(channel_id);
}

void RemoteChannels::clear() {
    const std::lock_guard guard(lock_);
    channels_.clear();
}

std::shared_ptr<const RemoteChannels::Channel> RemoteChannels::find_channel(uint32_t channel_id) {
    const std::lock_guard guard(lock_);
    const auto found = channels_.find(channel_id);
    return found == channels_.end() ? nullptr : found->second;
}

bool RemoteChannels::signal_channel(ArmWord& word, ArmWord::Value armed) {
    const auto channel = find_channel(armed.get_channel_id());
    if (!channel) return false;
    // The owner may have widened solicited_only to armed, or disarmed and armed again.
    if (!word.change_state(armed, ArmState::claimed)) return false;
    os::signal_eventfd(channel->eventfd);
    word.change_state(ArmWord::Value::make(armed.get_channel_id(), ArmState::claimed),
                      ArmState::signaled);
    return true;
}

}  // namespace pinbell::link
