// The ibv_wr_* API. It builds a chain of ibv_send_wr, which ibv_wr_complete posts.
#pragma once

#include "verbs/send_wqe_ring.hpp"

namespace pinbell::verbs {

class RequestBuilder {
public:
    RequestBuilder(QueuePair& owner, uint32_t send_ops_flags, bool needs_lock);

private:
    static RequestBuilder& get_builder(ibv_qp_ex* qp_ex);
    static void install_opcodes(ibv_qp_ex& ops);
    static void install_setters(ibv_qp_ex& ops);

    void start();
    int complete();
    void finish();
    ibv_send_wr& add_wr(ibv_wr_opcode opcode);
    ibv_send_wr& add_rdma_wr(ibv_wr_opcode opcode, uint32_t rkey, uint64_t address);
    void set_list(std::span<const ibv_sge> sges);
    void set_inline(std::span<const ibv_data_buf> buffers);

    QueuePair& qp_;
    const ibv_qp_cap capacity_;
    const uint32_t send_ops_flags_;
    const bool needs_lock_;
    os::BiasedLock lock_;  // guards the rest; held from start() until finish()
    SendWqeRing wqes_;
    SendWqeRing::Entry* last_ = nullptr;
    uint32_t count_ = 0;
    int error_ = 0;  // returned by complete()
};

}  // namespace pinbell::verbs
