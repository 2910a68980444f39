#include "tensor/checkpoint/sorted_table.hpp"

#include "tensor/checkpoint/formats.hpp"

namespace pinbell::tensor::sorted_table {
namespace {

using wire::Range;

constexpr uint64_t magic = 0xdb4775248b80fb57;
constexpr uint64_t handles_bytes = 40;
constexpr uint64_t footer_bytes = handles_bytes + sizeof magic;
constexpr uint64_t trailer_bytes = 5;
constexpr std::string_view uncompressed("\0", 1);
/// Each record has an entry of at least 8 bytes in the table of contents.
constexpr size_t max_record_count = max_header_bytes / 8;

template <class Value>
Bytes to_object_bytes(const Value& value) {
    return std::as_bytes(std::span(&value, 1));
}

template <class Value>
Value read_at(const Input& input, uint64_t offset) {
    Value value{};
    input.read(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
}

uint32_t mask_checksum(Crc32c crc) {
    return std::rotr(crc.update(to_bytes(uncompressed)).get_value(), 15) + 0xa282ead8;
}

/// Uses no prefix compression: the shared key length is always 0.
std::string encode_entry_prefix(const std::string& key, uint64_t value_bytes) {
    return wire::encode_varint(0) + wire::encode_varint(key.size()) +
           wire::encode_varint(value_bytes) + key;
}

Range read_handle(const Input& input, wire::Cursor& cursor, Range& handle,
                  uint64_t min_offset = 0) {
    const uint64_t offset = cursor.read_varint(handle);
    const uint64_t size = cursor.read_varint(handle);
    if (offset < min_offset || offset > input.size() || size > input.size() - offset ||
        size < sizeof(uint32_t))
        input.throw_bad_checkpoint(
            "is corrupt: its index has an invalid block of {} bytes at offset {}", size, offset);
    if (read_at<uint8_t>(input, offset + size) != 0)
        input.throw_bad_checkpoint(
            "is compressed, as the index of a TensorFlow V2 checkpoint may be, or corrupt");
    return {offset, offset + size};
}

template <class Visit>
void for_each_value(const Input& input, wire::Cursor& cursor, Range block, Visit&& visit) {
    const uint64_t restarts_bytes =
        sizeof(uint32_t) * (1 + uint64_t{read_at<uint32_t>(input, block.end - sizeof(uint32_t))});
    if (restarts_bytes > block.size())
        input.throw_bad_checkpoint("is corrupt at byte {}", block.end);
    for (Range entries{block.begin, block.end - restarts_bytes}; entries.size() != 0;) {
        cursor.read_varint(entries);
        const uint64_t key_bytes = cursor.read_varint(entries);
        const uint64_t value_bytes = cursor.read_varint(entries);
        cursor.take_range(entries, key_bytes);
        visit(cursor.take_range(entries, value_bytes));
    }
}

}  // namespace

void Writer::begin_record(const std::string& key, uint64_t value_bytes) {
    key_ = key;
    append(to_bytes(encode_entry_prefix(key, value_bytes)));
}

void Writer::append(Bytes bytes) {
    output_.append(bytes, &crc_);
}

void Writer::end_record() {
    const std::string handle = end_block({0});
    index_restarts_.push_back(index_.size());
    index_ += encode_entry_prefix(key_, handle.size()) + handle;
}

std::string Writer::end_block(const std::vector<uint32_t>& restarts) {
    append(std::as_bytes(std::span(restarts)));
    append(to_object_bytes(static_cast<uint32_t>(restarts.size())));
    std::string handle =
        wire::encode_varint(block_start_) + wire::encode_varint(output_.size() - block_start_);
    output_.append(to_bytes(uncompressed));
    output_.append(to_object_bytes(mask_checksum(std::exchange(crc_, {}))));
    block_start_ = output_.size();
    return handle;
}

void Writer::finish() {
    std::string handles = end_block({0});  // the metaindex block, which is empty
    append(to_bytes(index_));
    handles += end_block(index_restarts_);
    handles.resize(handles_bytes);
    output_.append(to_bytes(handles));
    output_.append(to_object_bytes(magic));
}

bool has_footer(const Input& input) {
    return input.size() >= footer_bytes &&
           read_at<uint64_t>(input, input.size() - sizeof magic) == magic;
}

std::vector<Record> list_records(const Input& input, bool should_verify) {
    wire::Cursor index_cursor(input);
    wire::Cursor data_cursor(input);
    Range footer{input.size() - footer_bytes, input.size() - sizeof magic};
    read_handle(input, index_cursor, footer);
    const Range index = read_handle(input, index_cursor, footer);
    if (index.size() > 2 * max_header_bytes)
        input.throw_bad_checkpoint("has an index of {} bytes; the limit is {}", index.size(),
                                   2 * max_header_bytes);
    if (should_verify) verify_block(input, index);

    std::vector<Record> records;
    uint64_t end = 0;
    for_each_value(input, index_cursor, index, [&](Range handle) {
        const Range block = read_handle(input, index_cursor, handle, end);
        end = block.end + trailer_bytes;
        for_each_value(input, data_cursor, block, [&](Range value) {
            if (records.size() == max_record_count)
                input.throw_bad_checkpoint("has more than {} records", max_record_count);
            records.push_back({value, block});
        });
    });
    return records;
}

void verify_block(const Input& input, Range block, Crc32c crc) {
    if (read_at<uint32_t>(input, block.end + uncompressed.size()) != mask_checksum(crc))
        input.throw_bad_checkpoint("fails the checksum of the block at byte {}: it is corrupt",
                                   block.begin);
}

void verify_block(const Input& input, Range block) {
    Crc32c crc;
    input.read_and_checksum(block.begin, block.size(), nullptr, &crc);
    verify_block(input, block, crc);
}

}  // namespace pinbell::tensor::sorted_table
