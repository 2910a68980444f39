#include "verbs/extensions.hpp"

#include "link/arena.hpp"
#include "link/ordered_copy.hpp"
#include "link/segment_layout.hpp"
#include "verbs/client_workarounds.hpp"
#include "verbs/completion_queue.hpp"
#include "verbs/limits.hpp"
#include "verbs/peer_mapping.hpp"
#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {
namespace {

static_assert(PINBELL_ACCESS_SHARE_FILE == link::access_share_file);

pinbell_counters get_counters(ibv_qp* qp) {
    const auto counters = get_object<QueuePair>(qp).get_counters();
    const auto get_bytes = [&](link::Path path) {
        return counters.bytes[std::to_underlying(path)];
    };
    return {.mapped_bytes = get_bytes(link::Path::mapped),
            .copied_bytes = get_bytes(link::Path::copied),
            .assisted_bytes = get_bytes(link::Path::assisted),
            .queued_bytes = get_bytes(link::Path::queued),
            .module_bytes = counters.module_bytes};
}

PeerMappingView get_mapping_view(const PeerMapping& mapping) {
    return {mapping.get_mapping().get_bytes(), mapping.get_mapping().is_writable()};
}

}  // namespace

constinit const Extensions extensions{
    .port_number = port_number,
    .max_reads_in_flight = max_reads_in_flight,
    .qperf_listen_timeout = workarounds::qperf_listen_timeout,
    .libfabric_disconnect_delay = workarounds::libfabric_disconnect_delay,
    .allocate_shareable = link::allocate_shareable,
    .free_shareable = link::free_shareable,
    .get_counters = get_counters,
    .has_completions =
        [](ibv_cq* cq) { return static_cast<CompletionQueue*>(cq)->has_completions(); },
    .create_peer_mapping = [](ibv_qp* qp, PeerRange range) { return new PeerMapping(qp, range); },
    .destroy_peer_mapping = [](PeerMapping* mapping) { delete mapping; },
    .get_mapping_view = get_mapping_view,
    .is_mapping_revoked =
        [](const PeerMapping& mapping) { return mapping.get_mapping().is_revoked(); },
    .copy_in_order = link::copy_in_order,
    .open_peer_file = open_peer_file,
};

}  // namespace pinbell::verbs
