#include "verbs/completion_cursor.hpp"

#include "verbs/completion_queue.hpp"

namespace pinbell::verbs {
namespace {

CompletionQueue& get_cq(ibv_cq_ex* cq_ex) {
    return *static_cast<CompletionQueue*>(ibv_cq_ex_to_cq(cq_ex));
}

}  // namespace

int CompletionCursor::start_poll(ibv_cq_ex* cq_ex, ibv_poll_cq_attr* attributes) {
    CompletionQueue& cq = get_cq(cq_ex);
    if (!cq.is_usable() || (attributes && attributes->comp_mask != 0)) return EINVAL;
    if (cq.cursor.needs_lock_) cq.cursor.lock_.lock();
    const int error = next_poll(cq_ex);
    if (error != 0) end_poll(cq_ex);
    return error;
}

[[gnu::hot, gnu::flatten]] int CompletionCursor::next_poll(ibv_cq_ex* cq_ex) {
    CompletionQueue& cq = get_cq(cq_ex);
    CompletionCursor& cursor = cq.cursor;
    const int count = cq.poll(1, &cursor.current_, &cursor.timestamp_ns_);
    if (count <= 0) return count == 0 ? ENOENT : -count;
    cq_ex->status = cursor.current_.status;
    cq_ex->wr_id = cursor.current_.wr_id;
    return 0;
}

void CompletionCursor::end_poll(ibv_cq_ex* cq_ex) {
    CompletionCursor& cursor = get_cq(cq_ex).cursor;
    if (cursor.needs_lock_) cursor.lock_.unlock();
}

uint64_t CompletionCursor::read_wallclock_ns(ibv_cq_ex* cq_ex) {
    const os::Duration now = std::chrono::system_clock::now().time_since_epoch();
    return now.count() - (get_device_clock_ns() - get_cq(cq_ex).cursor.timestamp_ns_);
}

template <auto field, class Value>
Value CompletionCursor::read_field(ibv_cq_ex* cq_ex) {
    return get_cq(cq_ex).cursor.current_.*field;
}

void CompletionCursor::install_ops(ibv_cq_ex& ops) {
    ops.start_poll = start_poll;
    ops.next_poll = next_poll;
    ops.end_poll = end_poll;
    ops.read_opcode = read_field<&ibv_wc::opcode>;
    ops.read_vendor_err = read_field<&ibv_wc::vendor_err>;
    ops.read_byte_len = read_field<&ibv_wc::byte_len>;
    ops.read_imm_data = read_field<&ibv_wc::imm_data>;
    ops.read_qp_num = read_field<&ibv_wc::qp_num>;
    ops.read_src_qp = read_field<&ibv_wc::src_qp>;
    ops.read_wc_flags = read_field<&ibv_wc::wc_flags>;
    ops.read_slid = read_field<&ibv_wc::slid>;
    ops.read_sl = read_field<&ibv_wc::sl>;
    ops.read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
    ops.read_completion_ts = [](ibv_cq_ex* cq_ex) { return get_cq(cq_ex).cursor.timestamp_ns_; };
    ops.read_completion_wallclock_ns = read_wallclock_ns;
}

}  // namespace pinbell::verbs
