#include "tensor/checkpoint/protobuf_wire.hpp"

#include <protozero/buffer_string.hpp>

#include <algorithm>

namespace pinbell::tensor::wire {

using WireType = protozero::pbf_wire_type;

std::string encode_varint(uint64_t value) {
    std::string bytes;
    protozero::add_varint_to_buffer(&bytes, value);
    return bytes;
}

std::string encode_field_header(uint32_t number, uint64_t payload_bytes) {
    return encode_varint(protozero::tag_and_type(number, WireType::length_delimited)) +
           encode_varint(payload_bytes);
}

// The window doubles during sequential reads, and shrinks to its minimum after a seek.
void Cursor::move_window(uint64_t offset) {
    constexpr size_t min_bytes = 1024;
    constexpr size_t max_bytes = 256 << 10;
    const bool is_sequential =
        offset >= window_offset_ && offset <= window_offset_ + window_.size();
    window_.resize(is_sequential ? std::clamp(2 * window_.size(), min_bytes, max_bytes)
                                 : min_bytes);
    window_offset_ = offset;
    const uint64_t remaining_bytes = input_.size() - std::min(offset, input_.size());
    input_.read(offset, std::as_writable_bytes(std::span(
                            window_.data(), std::min<uint64_t>(window_.size(), remaining_bytes))));
}

Field Cursor::read_field(Range& range) {
    const uint64_t tag = read_varint(range);
    switch (static_cast<WireType>(tag & 7)) {
        case WireType::varint:
            return {tag >> 3, read_varint(range)};
        case WireType::fixed64:
            return {tag >> 3, 0, take_range(range, sizeof(uint64_t))};
        case WireType::length_delimited:
            return {tag >> 3, 0, take_range(range, read_varint(range))};
        case WireType::fixed32:
            return {tag >> 3, 0, take_range(range, sizeof(uint32_t))};
        default:
            throw_corrupt(range);
    }
}

std::string Cursor::read_text(Range range) {
    if (range.begin >= window_offset_ && range.end <= window_offset_ + window_.size())
        return window_.substr(range.begin - window_offset_, range.size());
    return input_.read_text(range.begin, range.size());
}

void Cursor::throw_corrupt(Range range) const {
    input_.throw_bad_checkpoint("is corrupt at byte {}", range.begin);
}

}  // namespace pinbell::tensor::wire
