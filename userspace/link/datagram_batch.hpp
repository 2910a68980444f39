// UD datagrams whose sender shuts down before the receiver has provided a ring. They are passed in
// a memfd over the control socket.
#pragma once

#include <cstring>
#include <functional>
#include <vector>

#include "link/ring_layout.hpp"

namespace pinbell::link {

/// In each header, `connection` holds the destination QP number.
class DatagramBatch {
public:
    bool is_empty() const { return bytes_.empty(); }

    template <class Payload>
    void append_datagram(const RingHeader& header, const Payload& payload) {
        const size_t offset = bytes_.size();
        bytes_.resize(offset + sizeof header + header.length);
        std::memcpy(&bytes_[offset], &header, sizeof header);
        payload.copy_to(bytes_.data() + offset + sizeof header, header.length);
    }

    os::Descriptor create_file() const;

    /// Calls `deliver` for each datagram in `file`. Stops at the first malformed record.
    static void read_file(const os::Descriptor& file,
                          const std::function<void(RingHeader, const std::byte* payload)>& deliver);

private:
    std::vector<std::byte> bytes_;
};

}  // namespace pinbell::link
