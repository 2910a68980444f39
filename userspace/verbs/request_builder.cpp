#include "verbs/request_builder.hpp"

#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {

RequestBuilder::RequestBuilder(QueuePair& owner, uint32_t send_ops_flags, bool needs_lock)
    : qp_(owner),
      capacity_(owner.get_capacity()),
      send_ops_flags_(send_ops_flags),
      needs_lock_(needs_lock),
      wqes_(capacity_),
      last_(&wqes_.at(0)) {
    ibv_qp_ex& ops = owner.get_extended();
    ops.wr_start = [](ibv_qp_ex* qp) { get_builder(qp).start(); };
    ops.wr_complete = [](ibv_qp_ex* qp) { return get_builder(qp).complete(); };
    ops.wr_abort = [](ibv_qp_ex* qp) { get_builder(qp).finish(); };
    install_opcodes(ops);
    install_setters(ops);
}

RequestBuilder& RequestBuilder::get_builder(ibv_qp_ex* qp_ex) {
    return *static_cast<QueuePair*>(&qp_ex->qp_base)->get_builder();
}

void RequestBuilder::start() {
    if (needs_lock_) lock_.lock();
    count_ = 0;
    error_ = 0;
}

[[gnu::hot, gnu::flatten]] int RequestBuilder::complete() {
    if (!qp_.is_usable()) error_ = EINVAL;
    const int error = error_ != 0 || count_ == 0 ? error_ : qp_.post_all_or_none(wqes_.at(0).wr);
    finish();
    return error;
}

void RequestBuilder::finish() {
    if (needs_lock_) lock_.unlock();
}

// Once the ring is full, further WRs overwrite its last entry; the batch is not posted.
ibv_send_wr& RequestBuilder::add_wr(ibv_wr_opcode opcode) {
    if ((send_ops_flags_ & get_opcode_bit(opcode)) == 0) [[unlikely]]
        error_ = qp_.reject_wr(EINVAL, "opcode {} is not in the QP's send_ops_flags",
                               static_cast<int>(opcode));
    if (count_ < capacity_.max_send_wr) [[likely]] {
        SendWqeRing::Entry& next = wqes_.at(count_);
        if (count_++ != 0) last_->wr.next = &next.wr;
        last_ = &next;
    } else if (error_ == 0) {
        error_ = ENOMEM;
    }
    const ibv_qp_ex& qp_ex = qp_.get_extended();
    ibv_send_wr& wr = last_->wr;
    wr.wr_id = qp_ex.wr_id;
    wr.next = nullptr;
    wr.num_sge = 0;
    wr.opcode = opcode;
    wr.send_flags = qp_ex.wr_flags & ~IBV_SEND_INLINE;
    wr.imm_data = 0;
    wr.wr.ud.ah = nullptr;
    return wr;
}

ibv_send_wr& RequestBuilder::add_rdma_wr(ibv_wr_opcode opcode, uint32_t rkey, uint64_t address) {
    ibv_send_wr& wr = add_wr(opcode);
    wr.wr.rdma = {address, rkey};
    return wr;
}

void RequestBuilder::set_list(std::span<const ibv_sge> sges) {
    if (sges.size() <= capacity_.max_send_sge) [[likely]]
        return last_->copy_sges(sges);
    error_ = qp_.reject_wr(EINVAL, "num_sge is {}; max_send_sge is {}", sges.size(),
                           capacity_.max_send_sge);
}

void RequestBuilder::set_inline(std::span<const ibv_data_buf> buffers) {
    last_->begin_inline();
    last_->wr.send_flags |= IBV_SEND_INLINE;
    for (const ibv_data_buf& buffer : buffers) {
        if (buffer.length > capacity_.max_inline_data - last_->wr.sg_list->length) [[unlikely]] {
            error_ = qp_.reject_wr(EINVAL, "the inline length exceeds max_inline_data, which is {}",
                                   capacity_.max_inline_data);
            return;
        }
        last_->add_inline(buffer.addr, buffer.length);
    }
}

void RequestBuilder::install_opcodes(ibv_qp_ex& ops) {
    ops.wr_send = [](ibv_qp_ex* qp) { get_builder(qp).add_wr(IBV_WR_SEND); };
    ops.wr_send_imm = [](ibv_qp_ex* qp, __be32 data) {
        get_builder(qp).add_wr(IBV_WR_SEND_WITH_IMM).imm_data = data;
    };
    ops.wr_send_inv = [](ibv_qp_ex* qp, uint32_t key) {
        get_builder(qp).add_wr(IBV_WR_SEND_WITH_INV).invalidate_rkey = key;
    };
    ops.wr_local_inv = [](ibv_qp_ex* qp, uint32_t key) {
        get_builder(qp).add_wr(IBV_WR_LOCAL_INV).invalidate_rkey = key;
    };
    ops.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
        get_builder(qp).add_rdma_wr(IBV_WR_RDMA_READ, key, address);
    };
    ops.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
        get_builder(qp).add_rdma_wr(IBV_WR_RDMA_WRITE, key, address);
    };
    ops.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, __be32 data) {
        get_builder(qp).add_rdma_wr(IBV_WR_RDMA_WRITE_WITH_IMM, key, address).imm_data = data;
    };
    ops.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t addend) {
        get_builder(qp).add_wr(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, addend, 0, key};
    };
    ops.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t expected,
                               uint64_t desired) {
        get_builder(qp).add_wr(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, expected, desired,
                                                                       key};
    };
    ops.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t key,
                        const ibv_mw_bind_info* bind_info) {
        get_builder(qp).add_wr(IBV_WR_BIND_MW).bind_mw = {window, key, *bind_info};
    };
}

void RequestBuilder::install_setters(ibv_qp_ex& ops) {
    ops.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* handle, uint32_t remote_qp_number,
                            uint32_t qkey) {
        if (qp->qp_base.qp_type == IBV_QPT_UD)
            get_builder(qp).last_->wr.wr.ud = {handle, remote_qp_number, qkey};
    };
    ops.wr_set_sge = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t length) {
        const ibv_sge single{address, length, key};
        get_builder(qp).last_->copy_sges({&single, 1});
    };
    ops.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* sges) {
        get_builder(qp).set_list({sges, count});
    };
    ops.wr_set_inline_data = [](ibv_qp_ex* qp, void* bytes, size_t length) {
        const ibv_data_buf single{bytes, length};
        get_builder(qp).set_inline({&single, 1});
    };
    ops.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
        get_builder(qp).set_inline({buffers, count});
    };
}

}  // namespace pinbell::verbs
