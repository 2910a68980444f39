// The JSON header of a safetensors file, and the checksums in its metadata.
#pragma once

#include "tensor/checkpoint/formats.hpp"

namespace pinbell::tensor::safetensors {

constexpr const char* metadata_key = "__metadata__";

/// Eight hexadecimal digits for each CRC-32C: first Header::checksum(), and then, for the tensors
/// in the order of their names, one for each block.
constexpr const char* checksum_key = "pinbell.crc32c";
constexpr uint64_t block_bytes = 4 << 20;
constexpr size_t checksum_digits = 8;

inline uint64_t count_blocks(const Spec& spec) {
    return (spec.bytes() + block_bytes - 1) / block_bytes;
}

struct Header {
    struct Item {
        Spec spec;
        uint64_t begin = 0;
        uint64_t end = 0;
    };

    /// Throws std::invalid_argument for invalid JSON, a duplicate name, or a field of the wrong
    /// type.
    static Header parse(std::string_view json);
    std::string to_json() const;
    /// Covers the names, dtypes, shapes and other metadata; independent of offsets and JSON
    /// formatting.
    uint32_t compute_checksum() const;

    std::map<std::string, Item> items;
    Metadata metadata;
};

}  // namespace pinbell::tensor::safetensors
