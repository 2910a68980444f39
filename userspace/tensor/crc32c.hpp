// CRC-32C, the checksum of both formats.
#pragma once

#include <isa-l/crc.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

namespace pinbell::tensor {

using Bytes = std::span<const std::byte>;

inline Bytes to_bytes(std::string_view text) {
    return std::as_bytes(std::span(text));
}

class Crc32c {
public:
    Crc32c& update(Bytes bytes) {
        while (!bytes.empty()) {
            const size_t length = std::min<size_t>(bytes.size(), 1 << 30);
            state_ =
                crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data())),
                            static_cast<int>(length), state_);
            bytes = bytes.subspan(length);
        }
        return *this;
    }

    uint32_t get_value() const { return ~state_; }

private:
    uint32_t state_ = ~0U;
};

}  // namespace pinbell::tensor
