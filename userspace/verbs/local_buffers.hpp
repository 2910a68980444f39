// The local memory of a send WR: its SGE list, checked and translated to addresses.
#pragma once

#include <array>
#include <expected>
#include <memory>
#include <span>

#include "link/access.hpp"
#include "link/producer.hpp"
#include "os/log.hpp"
#include "verbs/limits.hpp"
#include "verbs/opcodes.hpp"

namespace pinbell::verbs {

class LocalBuffers {
public:
    struct Buffer {
        std::byte* data;
        uint32_t length;
        uint32_t key;
    };

    // User-provided, so that value initialization does not zero buffers_.
    LocalBuffers() {}
    ~LocalBuffers() {
        while (indirect_count_ != 0) [[unlikely]]
            indirect_accesses_[--indirect_count_].access.~LocalAccess();
    }
    LocalBuffers(const LocalBuffers&) = delete;
    LocalBuffers& operator=(const LocalBuffers&) = delete;

    /// Returns false if access is denied, or the SGE's MR lacks link::access_direct.
    static bool resolve_direct(const ibv_send_wr& wr, const ibv_sge& sge,
                               const link::SegmentLayout& segment, uint32_t domain,
                               std::byte*& data) {
        data = os::to_pointer(sge.addr);
        link::AccessRequest access = make_access_request(wr, sge, domain);
        access.required_flags |= link::access_direct;
        return is_inline(wr) ||
               link::check_local_access(segment, access, data) == link::AccessError::none;
    }

    /// Returns the total length, or logs the cause of the error.
    std::expected<uint32_t, ibv_wc_status> resolve(const ibv_send_wr& wr,
                                                   const link::SegmentLayout& segment,
                                                   uint32_t domain, uint32_t qp_number,
                                                   uint32_t max_length) {
        Buffer* buffer = buffers_.data();
        uint64_t length = 0;
        for (const ibv_sge& sge : std::span(wr.sg_list, wr.num_sge)) {
            if (sge.length == 0) continue;
            *buffer = {nullptr, sge.length, sge.lkey};
            if (!resolve_direct(wr, sge, segment, domain, buffer->data) &&
                !resolve_indirect(segment, make_access_request(wr, sge, domain), qp_number,
                                  buffer->data)) [[unlikely]]
                return std::unexpected(IBV_WC_LOC_PROT_ERR);
            length += sge.length;
            ++buffer;
        }
        if (length > max_length) [[unlikely]] {
            os::log_warning("QP {:#x}: the message length is {} bytes; the limit is {}", qp_number,
                            uint64_t{length}, max_length);
            return std::unexpected(IBV_WC_LOC_LEN_ERR);
        }
        return static_cast<uint32_t>(length);
    }

    /// Gathers the buffers, as the payload of a ring message.
    void copy_to(std::byte* destination, size_t length) const {
        for (const Buffer* buffer = buffers_.data(); length != 0; ++buffer) {
            link::ContiguousPayload{buffer->data}.copy_to(destination, buffer->length);
            destination += buffer->length;
            length -= buffer->length;
        }
    }

    /// The remainder of the buffer that contains `offset`, which is below the total length.
    Buffer get_buffer_at(uint32_t offset) const {
        const Buffer* buffer = buffers_.data();
        for (; offset >= buffer->length; ++buffer) offset -= buffer->length;
        return {buffer->data + offset, buffer->length - offset, buffer->key};
    }

private:
    static link::AccessRequest make_access_request(const ibv_send_wr& wr, const ibv_sge& sge,
                                                   uint32_t domain) {
        return {domain, sge.lkey, link::access_lkey_valid | opcode_table[wr.opcode].local_access,
                sge.addr, sge.length};
    }

    [[gnu::cold, gnu::noinline]] bool resolve_indirect(const link::SegmentLayout& segment,
                                                       const link::AccessRequest& access,
                                                       uint32_t qp_number, std::byte*& data) {
        if (const auto error = link::check_local_access(segment, access, data);
            error != link::AccessError::none) {
            link::log_access_error(qp_number, "lkey", segment, access, error);
            return false;
        }
        if (*std::construct_at(&indirect_accesses_[indirect_count_++].access,
                               segment.get_key_entry(access.key).region,
                               std::span(data, access.length),
                               (access.required_flags & IBV_ACCESS_LOCAL_WRITE) != 0))
            return true;
        os::log_warning(
            "QP {:#x}: lkey {:#x}: the {} bytes at {:#x} were unmapped or protected after "
            "registration",
            qp_number, access.key, access.length, access.iova);
        return false;
    }

    /// Uninitialized until resolve_indirect() constructs it.
    union AccessStorage {
        AccessStorage() {}
        ~AccessStorage() {}
        link::LocalAccess access;
    };

    uint32_t indirect_count_ = 0;
    std::array<AccessStorage, max_sge> indirect_accesses_;
    std::array<Buffer, max_sge> buffers_;
};

}  // namespace pinbell::verbs
