#include "stress/model/program.h"

#include <algorithm>
#include <numeric>

namespace sanity::model {
namespace {

// Responses target a lane's second half, so only a fenced request may read from it.
constexpr std::size_t half_lane_bytes = lane_bytes / 16 * 8;

// Returns disjoint extents in random order. Most are near `start`, to overlap other requests.
ExtentList plan_extents(std::size_t length, std::size_t start, std::size_t capacity,
                        harness::SeededRandom& random) {
    ExtentList list{.count = length == 0 ? 0 : random.is_one_in(2) ? 1 : 1 + random.draw_below(3)};
    list.count = std::min(list.count, length);
    std::size_t slack = capacity - length;
    for (std::size_t i = 0; i < list.count; ++i) {
        const std::size_t others = list.count - 1 - i;
        const std::size_t gap = random.is_one_in(16) ? slack : random.draw_size(slack + 1) - 1;
        list.extents[i] = {start + gap,
                           others == 0 ? length : 1 + random.draw_below(length - others)};
        start += gap + list.extents[i].length;
        length -= list.extents[i].length;
        slack -= gap;
    }
    std::shuffle(list.extents.begin(), list.extents.begin() + list.count, random.get_engine());
    return list;
}

// A small `max_length` keeps a batch within the sizes that are sent in bursts.
PlannedRequest plan_request(bool follows_response, std::size_t max_length,
                            harness::SeededRandom& random) {
    PlannedRequest request{
        .opcode = random.pick_value({IBV_WR_SEND, IBV_WR_SEND, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
                                     IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE,
                                     IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ,
                                     IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP}),
        .length = random.draw_size(max_length + 1) - 1,
        .operand = random.draw_bits(),
        .swap = random.draw_bits(),
        .flags = random.is_one_in(2) ? unsigned{IBV_SEND_SIGNALED} : 0,
        .ends_chain = random.is_one_in(3)};
    // Only IBV_SEND_FENCE keeps an adapter from modifying bytes before an earlier READ has read
    // them.
    if (follows_response && request.opcode != IBV_WR_RDMA_READ) request.flags |= IBV_SEND_FENCE;
    if (request.is_atomic()) {
        request.length = sizeof(std::uint64_t);
        request.local = {1, {{{half_lane_bytes + 8 * random.draw_size(100), request.length}}}};
        request.remote_offset = 8 * (random.draw_size(lane_bytes / 8) - 1);
        return request;
    }
    const bool second_half = request.has_response() || (follows_response && random.is_one_in(2));
    request.local =
        plan_extents(request.length, second_half ? half_lane_bytes : 0, half_lane_bytes, random);
    if (!second_half && request.length <= inline_bytes && random.is_one_in(3))
        request.flags |= IBV_SEND_INLINE;
    const std::size_t slack = lane_bytes - request.length;
    request.remote_offset = random.is_one_in(16) ? slack : random.draw_size(slack + 1) - 1;
    if (request.is_send())
        request.receive = plan_extents(request.length + random.draw_size(half_lane_bytes) - 1, 0,
                                       lane_bytes, random);
    return request;
}

void inject_error(PlannedRequest& request, harness::SeededRandom& random) {
    request.injected_error =
        request.is_send()
            ? InjectedError::short_receive
            : random.pick_value({InjectedError::stale_rkey, InjectedError::out_of_bounds,
                                 InjectedError::permission_denied});
    if (!request.has_response() && random.is_one_in(3))
        request.injected_error = InjectedError::stale_lkey;
    if (request.injected_error == InjectedError::stale_lkey)
        request.flags &= ~unsigned{IBV_SEND_INLINE};
    if (request.injected_error == InjectedError::short_receive) request.receive = {};
    if (request.injected_error == InjectedError::out_of_bounds)
        request.remote_offset = lane_bytes - request.length + (request.is_atomic() ? 8 : 1);
}

}  // namespace

void plan_round(Round& round, harness::SeededRandom& random) {
    round.idle_process = random.draw_below(2 * process_count);
    for (std::size_t process = 0; process < process_count; ++process) {
        std::array<std::size_t, lane_count> lanes{};
        std::iota(lanes.begin(), lanes.end(), 0);
        std::shuffle(lanes.begin(), lanes.end(), random.get_engine());
        const std::size_t* next = lanes.data();
        for (std::size_t connection = 0; connection < connection_count; ++connection) {
            if (get_sender(connection) == process) round.batches[connection].local_lane = *next++;
            if (get_receiver(connection) == process)
                round.batches[connection].remote_lane = *next++;
        }
    }
}

void plan_batch(Batch& batch, bool may_fail, harness::SeededRandom& random) {
    batch.valid_count = batch.count = 1 + random.draw_below(batch.requests.size());
    batch.early_receive_count = random.is_one_in(2) ? batch.count : random.draw_below(batch.count);
    const std::size_t max_length = random.is_one_in(4) ? 40 : half_lane_bytes;
    bool follows_response = false;
    for (PlannedRequest& request : std::span(batch.requests.data(), batch.count)) {
        request = plan_request(follows_response, max_length, random);
        follows_response = request.has_response();
    }
    PlannedRequest& last = batch.requests[batch.count - 1];
    last.flags |= IBV_SEND_SIGNALED;
    last.ends_chain = true;

    const std::size_t failing_index = random.draw_below(batch.count);
    if (!may_fail || !random.is_one_in(12) || batch.requests[failing_index].length == 0) return;
    inject_error(batch.requests[failing_index], random);
    batch.valid_count = failing_index;
}

}  // namespace sanity::model
