// Storage for send WRs that must outlive the post call.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <span>

#include "verbs/address_handle.hpp"
#include "verbs/wqe_state.hpp"

namespace pinbell::verbs {

class SendWqeRing {
public:
    /// Followed in memory by its SGEs, or by one SGE and the inline data.
    struct Entry {
        /// `sges` must fit max_send_sge.
        void copy_sges(std::span<const ibv_sge> sges) {
            wr.sg_list = reinterpret_cast<ibv_sge*>(this + 1);
            wr.num_sge = static_cast<int>(sges.size());
            std::ranges::copy(sges, wr.sg_list);
        }

        void begin_inline() {
            const ibv_sge empty{reinterpret_cast<uintptr_t>(this + 1) + sizeof(ibv_sge)};
            copy_sges({&empty, 1});
        }

        /// The total length must fit max_inline_data.
        void add_inline(const void* bytes, size_t length) const {
            ibv_sge& sge = *wr.sg_list;
            std::copy_n(static_cast<const std::byte*>(bytes), length,
                        os::to_pointer(sge.addr + sge.length));
            sge.length += length;
        }

        ibv_send_wr wr;
        WqeState state;
        bool is_started;
        AddressVector address_vector;
    };

    explicit SendWqeRing(const ibv_qp_cap& capacity)
        : count_(std::bit_ceil(capacity.max_send_wr)),
          stride_(sizeof(Entry) + std::max(capacity.max_send_sge * sizeof(ibv_sge),
                                           sizeof(ibv_sge) + os::round_up(capacity.max_inline_data,
                                                                          alignof(Entry)))),
          bytes_(new std::byte[count_ * stride_]) {}

    /// `index` wraps around.
    Entry& at(uint64_t index) const {
        return *reinterpret_cast<Entry*>(&bytes_[(index & (count_ - 1)) * stride_]);
    }

private:
    const uint32_t count_;
    const size_t stride_;
    const std::unique_ptr<std::byte[]> bytes_;  // untouched, and so not resident, until needed
};

}  // namespace pinbell::verbs
