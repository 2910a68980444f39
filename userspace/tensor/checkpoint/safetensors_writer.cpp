#include <algorithm>
#include <format>

#include "os/protocol.hpp"
#include "tensor/checkpoint/safetensors_header.hpp"

namespace pinbell::tensor::safetensors {
namespace {

static_assert(block_bytes % chunk_bytes == 0);

struct OrderedEntry {
    const std::string* name;
    const Builder::Entry* entry;
    uint64_t first_checksum;
};

/// Returns the length prefix and the JSON, padded so that the data is 8-byte aligned.
std::string serialize_header(const Header& header) {
    std::string json = header.to_json();
    json.append(-json.size() % sizeof(uint64_t), ' ');
    const uint64_t length = json.size();
    if (length > max_header_bytes)
        throw_formatted("the header would take {} bytes; the limit is {}", length,
                        max_header_bytes);
    return os::encode_frame(length, json);
}

void set_checksum(std::string& checksums, uint64_t index, uint32_t value) {
    checksums.replace(index * checksum_digits, checksum_digits, std::format("{:08x}", value));
}

}  // namespace

void write(const Entries& entries, const Metadata& metadata, Output& output,
           const Progress& progress) {
    std::vector<OrderedEntry> order;
    uint64_t checksum_count = 1;
    for (const auto& [name, entry] : entries)
        order.push_back({&name, &entry,
                         std::exchange(checksum_count, checksum_count + count_blocks(entry.spec))});
    if (checksum_count > max_header_bytes / checksum_digits)
        throw_formatted("the total size of the tensors exceeds the limit of 50 TB");
    // Sorting by descending element size aligns every tensor without padding.
    std::ranges::stable_sort(order, std::greater(), [](const OrderedEntry& ordered_entry) {
        return bits_of(ordered_entry.entry->spec.dtype);
    });

    Header header{.metadata = metadata};
    uint64_t end = 0;
    for (const auto& [name, entry, first] : order) {
        const uint64_t begin = std::exchange(end, end + entry->spec.bytes());
        header.items[*name] = {entry->spec, begin, end};
    }
    std::string& checksums = header.metadata[checksum_key] =
        std::string(checksum_count * checksum_digits, '0');
    set_checksum(checksums, 0, header.compute_checksum());
    output.append(to_bytes(serialize_header(header)));

    for (const OrderedEntry& ordered : order) {
        Crc32c crc;
        uint64_t done = 0;
        for_each_chunk(produce_tensor(*ordered.name, *ordered.entry), [&](Bytes chunk) {
            if (done % block_bytes == 0) crc = {};
            output.append(chunk, &crc);
            set_checksum(checksums, ordered.first_checksum + done / block_bytes, crc.get_value());
            done += chunk.size();
            progress(chunk.size());
        });
    }
    output.overwrite(0, to_bytes(serialize_header(header)));
}

}  // namespace pinbell::tensor::safetensors
