// Streaming access to the protobuf wire format. protozero's pbf_reader and pbf_writer need an
// entire message in memory, and a tensor's message can take 2 GiB, so these use only its
// primitives.
#pragma once

#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include <bit>
#include <string>

#include "tensor/checkpoint/input.hpp"

namespace pinbell::tensor::wire {

constexpr size_t max_varint_bytes = protozero::max_varint_length;

/// Branch-free, unlike protozero::length_of_varint(), which is half as fast for negative integers.
inline size_t get_varint_bytes(uint64_t value) {
    return (std::bit_width(value | 1) + 6) / 7;
}

std::string encode_varint(uint64_t value);

/// Returns the tag and the length of a length-delimited field, whose payload the caller appends.
std::string encode_field_header(uint32_t number, uint64_t payload_bytes);

/// The byte offsets [begin, end) of an Input.
struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;

    uint64_t size() const { return end - begin; }
};

struct Field {
    uint64_t number;
    uint64_t value;  // the value of a varint field
    Range bytes;     // the payload of any other field
};

/// Reads an Input through a small window. A `Range&` argument is advanced past the bytes consumed.
/// Malformed input throws BadCheckpoint with its offset.
class Cursor {
public:
    explicit Cursor(const Input& input) : input_(input) {}

    /// protozero::decode_varint() here makes loading integer tensors up to 45% slower.
    uint64_t read_varint(Range& range) {
        if (range.begin < window_offset_ ||
            range.begin + max_varint_bytes > window_offset_ + window_.size())
            move_window(range.begin);
        const char* next = &window_[range.begin - window_offset_];
        uint64_t value = 0;
        for (unsigned shift = 0; shift < 64 && range.begin != range.end; shift += 7) {
            const auto byte = static_cast<uint8_t>(*next++);
            ++range.begin;
            value |= uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80) return value;
        }
        throw_corrupt(range);
    }

    Range take_range(Range& range, uint64_t length) const {
        if (length > range.size()) throw_corrupt(range);
        range.begin += length;
        return {range.begin - length, range.begin};
    }

    Field read_field(Range& range);
    std::string read_text(Range range);

    /// Calls `visit(field)` for each field of `message`.
    template <class Visit>
    void for_each_field(Range message, Visit&& visit) {
        while (message.size() != 0) visit(read_field(message));
    }

private:
    void move_window(uint64_t offset);
    [[noreturn]] void throw_corrupt(Range range) const;

    const Input& input_;
    uint64_t window_offset_ = 0;
    std::string window_;
};

}  // namespace pinbell::tensor::wire
