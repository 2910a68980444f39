// An RC or UC QP. Stream tasks may keep it alive after destroy(), and then post nothing.
#pragma once

#include "api/work_queue.hpp"

namespace pinbell::api {

void check_qp_number(const char* name, uint32_t number);

/// Validates `requested`, or reads the environment if it is null.
pinbell_qos select_qos(const pinbell_qos* requested);

class QueuePair : public std::enable_shared_from_this<QueuePair> {
public:
    QueuePair(Device& device, CompletionQueue& send_cq, CompletionQueue& receive_cq,
              const pinbell_qp_options& options);
    ~QueuePair();
    void destroy();

    uint32_t get_number() const { return record_.qp_number; }
    const pinbell_qp_record& get_record() const { return record_; }
    const ibv_qp_cap& get_capabilities() const { return capabilities_; }
    bool is_connected() const { return is_connected_.load(std::memory_order_relaxed); }
    /// Returns null after destroy().
    ibv_qp* get_native() const { return native_qp_.get(); }
    /// Throws EOPNOTSUPP on another device.
    ibv_qp* get_pinbell_qp() const;

    /// Throws EINVAL if it is connected.
    void check_not_connected() const;
    /// Throws EINVAL unless `peer` is a valid record for this QP.
    void check_peer(const pinbell_qp_record& peer) const;
    void connect(const pinbell_qp_record& peer, pinbell_qos qos);
    /// The QP enters the error state when the peer closes this socket and a thread waits on a CQ.
    void watch_keepalive_socket(os::Descriptor keepalive_socket);
    pinbell_qp_info query_info();

    /// Moves the QP to IBV_QPS_ERR, which flushes its work requests.
    void set_error_state();
    void set_error_state_locked();
    /// Enters the error state if `step` throws. For an operation that cannot be rolled back.
    template <class Step>
    void run_or_set_error_state(Step step) {
        try {
            step();
        } catch (...) {
            set_error_state();
            throw;
        }
    }

    std::mutex lock;  // guards setup, destruction, and all but immediate posts
    WorkQueue<ibv_send_wr> send_queue;
    WorkQueue<ibv_recv_wr> receive_queue;

private:
    void modify_state(ibv_qp_attr change, int mask);
    void release_cqs();

    const Adapter& adapter_;
    ibv_qp_cap capabilities_;
    pinbell_qp_record record_;
    VerbsPtr<ibv_qp> native_qp_{nullptr, nullptr};
    std::atomic<bool> is_connected_{false};
    os::Descriptor keepalive_socket_;
};

}  // namespace pinbell::api
