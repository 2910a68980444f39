#include "api/work_queue.hpp"

#include "api/queue_pair.hpp"

namespace pinbell::api {
namespace {

int post_native(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad_wr) {
    return ibv_post_send(qp, first, bad_wr);
}

int post_native(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** bad_wr) {
    return ibv_post_recv(qp, first, bad_wr);
}

[[noreturn, gnu::cold, gnu::noinline]] void throw_post_error(int error) {
    os::throw_error(EIO, "the device rejected a work request: {}",
                    std::generic_category().message(std::abs(error)));
}

}  // namespace

template <class Request>
Request* WorkQueue<Request>::post_to_device(Request* first) {
    Request* bad_wr = nullptr;
    const int error = post_native(qp_.get_native(), first, &bad_wr);
    if (error == 0) [[likely]]
        return nullptr;
    if (std::abs(error) != ENOMEM) throw_post_error(error);
    return bad_wr;
}

template <class Request>
bool WorkQueue<Request>::post(Request* first) {
    if (has_overflow_.load(std::memory_order_relaxed) && !lock_and_drain()) [[unlikely]]
        return false;
    Request* unposted = post_to_device(first);
    if (unposted == first) return false;
    if (unposted) defer_requests(unposted);
    return true;
}

template <class Request>
bool WorkQueue<Request>::lock_and_drain() {
    const Guard guard(qp_.lock);
    return drain_overflow();
}

template <class Request>
void WorkQueue<Request>::defer_requests(Request* unposted) {
    qp_.run_or_set_error_state([&] {
        Batch<Request> batch(unposted);
        Guard guard(qp_.lock);
        reserved_count_ += batch.size();
        enqueue_overflow(std::move(batch), guard);
    });
}

template <class Request>
bool WorkQueue<Request>::reserve(uint32_t count, uint32_t depth) {
    const Guard guard(qp_.lock);
    if (reserved_count_ + count > depth) return false;
    reserved_count_ += count;
    return true;
}

template <class Request>
void WorkQueue<Request>::unreserve(uint32_t count) {
    const Guard guard(qp_.lock);
    reserved_count_ -= count;
}

template <class Request>
void WorkQueue<Request>::post_reserved(Batch<Request> batch) {
    qp_.run_or_set_error_state([&] {
        Guard guard(qp_.lock);
        enqueue_overflow(std::move(batch), guard);
    });
}

template <class Request>
void WorkQueue<Request>::enqueue_overflow(Batch<Request> batch, Guard& guard) {
    overflow_.push_back(std::move(batch));
    if (drain_overflow() || std::exchange(is_registered_, true)) return;
    guard.unlock();
    cq_->add_overflow([this, weak_qp = qp_.weak_from_this()] {
        const auto qp = weak_qp.lock();
        if (!qp) return true;
        const Guard drain_guard(qp->lock);
        is_registered_ = !drain_overflow();
        return !is_registered_;
    });
}

/// Returns whether the overflow list is empty. The post call has already returned, so an error
/// moves the QP to the error state.
template <class Request>
bool WorkQueue<Request>::drain_overflow() {
    for (; !overflow_.empty(); overflow_.pop_front()) {
        Batch<Request>& batch = overflow_.front();
        reserved_count_ -= batch.size();
        if (!qp_.get_native()) continue;
        if (os::catch_to_errno("posting", [&] {
                batch.next_unposted = post_to_device(batch.next_unposted);
            }) != 0) {
            qp_.set_error_state_locked();
            continue;
        }
        reserved_count_ += batch.size();
        if (batch.next_unposted) break;
    }
    has_overflow_.store(!overflow_.empty(), std::memory_order_relaxed);
    return overflow_.empty();
}

template class WorkQueue<ibv_send_wr>;
template class WorkQueue<ibv_recv_wr>;

}  // namespace pinbell::api
