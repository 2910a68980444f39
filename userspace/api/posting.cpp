// Validates a work request chain, and posts it immediately or in stream order.
#include "api/queue_pair.hpp"
#include "api/stream.hpp"

namespace pinbell::api {
namespace {

/// On an idle stream the caller posts up to this many bytes itself, which is faster than waking the
/// worker thread.
constexpr uint64_t max_direct_post_bytes = 64 * 1024;

[[noreturn, gnu::cold, gnu::noinline]] void throw_out_of_range(const char* name, int64_t value,
                                                               uint32_t max_value) {
    os::throw_error(EINVAL, "{} is {}; use 0 to {}", name, value, max_value);
}

template <class Request>
void check_sge_list(const Request& request, uint32_t max_value) {
    if (static_cast<uint32_t>(request.num_sge) > max_value)
        throw_out_of_range("num_sge", request.num_sge, max_value);
    if (request.num_sge != 0) check_not_null(request.sg_list, "sg_list");
}

template <class Request>
uint64_t get_length_bytes(const Request& request) {
    uint64_t length = 0;
    for (const ibv_sge& sge : get_sges(request)) length += sge.length;
    return length;
}

[[gnu::noinline]] void check_inline(const ibv_send_wr& request, uint32_t max_value) {
    if (request.opcode > IBV_WR_SEND_WITH_IMM)
        os::throw_error(EINVAL,
                        "send_flags has IBV_SEND_INLINE; use that with sends and writes only");
    if (get_length_bytes(request) > max_value)
        throw_out_of_range("the inline length", get_length_bytes(request), max_value);
    for (const ibv_sge& sge : get_sges(request)) {
        if (sge.length != 0) check_not_null(os::to_pointer(sge.addr), "an inline SGE's addr");
    }
}

[[gnu::noinline]] void check_atomic(const ibv_send_wr& request) {
    if (request.num_sge != 1 || request.sg_list->length != sizeof(uint64_t))
        os::throw_error(EINVAL, "an atomic's sg_list has {} bytes; use one SGE of 8",
                        get_length_bytes(request));
}

struct SendTraits {
    using Request = ibv_send_wr;
    static auto& get_queue(QueuePair& qp) { return qp.send_queue; }
    static uint32_t get_depth(const QueuePair& qp) { return qp.get_capabilities().max_send_wr; }
    static uint64_t get_cost_bytes(const Request& request) { return get_length_bytes(request); }

    static void check_request(const Request& request, const QueuePair& qp) {
        const uint32_t last_opcode =
            qp.get_record().type == IBV_QPT_RC ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_SEND_WITH_IMM;
        if (!qp.is_connected()) os::throw_error(EINVAL, "qp_number is not connected yet");
        check_sge_list(request, qp.get_capabilities().max_send_sge);
        if (static_cast<uint32_t>(request.opcode) > last_opcode)
            throw_out_of_range("opcode", request.opcode, last_opcode);
        if (request.opcode > IBV_WR_RDMA_READ) check_atomic(request);
        if (is_inline(request)) check_inline(request, qp.get_capabilities().max_inline_data);
    }
};

struct ReceiveTraits {
    using Request = ibv_recv_wr;
    static auto& get_queue(QueuePair& qp) { return qp.receive_queue; }
    static uint32_t get_depth(const QueuePair& qp) { return qp.get_capabilities().max_recv_wr; }
    static uint64_t get_cost_bytes(const Request&) { return 0; }

    static void check_request(const Request& request, const QueuePair& qp) {
        check_sge_list(request, qp.get_capabilities().max_recv_sge);
    }
};

/// If it throws, `bad_wr` points to the invalid work request.
template <class Traits, class Request>
void check_chain(Request* first, const QueuePair& qp, Request*& bad_wr) {
    uint32_t remaining_count = Traits::get_depth(qp);  // also terminates a cyclic chain
    for (Request* request = first; request; request = request->next) {
        bad_wr = request;
        if (remaining_count-- == 0)
            os::throw_error(EINVAL, "the chain is longer than the queue's depth of {}",
                            Traits::get_depth(qp));
        Traits::check_request(*request, qp);
    }
    bad_wr = first;
}

template <class Traits, class Request>
[[gnu::noinline]] bool post_on_stream(Stream& stream, QueuePair& qp, Request* first) {
    const os::CancelGuard cancel_guard;
    auto& queue = Traits::get_queue(qp);
    uint64_t cost_bytes = 0;
    for (const Request* request = first; request; request = request->next)
        cost_bytes += Traits::get_cost_bytes(*request);
    if (const auto order_guard = stream.try_lock_if_idle();
        order_guard && cost_bytes <= max_direct_post_bytes && queue.post(first))
        return true;

    const auto batch = std::make_shared<Batch<Request>>(first);
    if (!queue.reserve(batch->size(), Traits::get_depth(qp))) return false;
    try {
        stream.add_doorbell([batch, owner = qp.shared_from_this()](bool has_failed) {
            // After a stream failure, the source data may not have been produced.
            if (has_failed) owner->set_error_state();
            Traits::get_queue(*owner).post_reserved(std::move(*batch));
        });
    } catch (...) {
        queue.unreserve(batch->size());
        throw;
    }
    return true;
}

template <class Traits, class Request>
[[gnu::always_inline]] inline int post(const char* function_name, pinbell_device* device,
                                       uint32_t qp_number, Request* first, pinbell_stream* stream,
                                       Request** bad) {
    return call_data_path(function_name, [&]() __attribute__((always_inline)) {
        Request*& bad_wr = dereference(bad, "bad_request") = first;
        QueuePair& qp = Device::find(device).find_qp(qp_number);
        check_chain<Traits>(check_not_null(first, "requests"), qp, bad_wr);
        const bool is_posted = stream == PINBELL_IMMEDIATE
                                   ? Traits::get_queue(qp).post(first)
                                   : post_on_stream<Traits>(Stream::find(stream), qp, first);
        if (!is_posted)
            return -os::set_last_error(EAGAIN, function_name,
                                       "the queue is full; poll its completions");
        bad_wr = nullptr;
        return 0;
    });
}

}  // namespace
}  // namespace pinbell::api

using namespace pinbell::api;

int pinbell_post_send(pinbell_device* device, uint32_t qp_number, ibv_send_wr* requests,
                      pinbell_stream* stream, ibv_send_wr** bad_request) {
    return post<SendTraits>(__func__, device, qp_number, requests, stream, bad_request);
}

int pinbell_post_receive(pinbell_device* device, uint32_t qp_number, ibv_recv_wr* requests,
                         pinbell_stream* stream, ibv_recv_wr** bad_request) {
    return post<ReceiveTraits>(__func__, device, qp_number, requests, stream, bad_request);
}
